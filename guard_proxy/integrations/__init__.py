"""Thin adapters that put a Guard inside other programs."""
