"""Forwarding to the upstream LLMs."""
