"""Models that answer a question from its words alone."""
