"""Segments of text, and what can be told about them without a model."""
