"""Training the built-in model. Needs the `torch` extra."""
