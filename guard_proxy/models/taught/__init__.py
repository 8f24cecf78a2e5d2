"""Questions that are taught by examples and keywords. NumPy only."""
