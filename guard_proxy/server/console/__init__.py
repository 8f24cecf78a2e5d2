"""The console: pages that show the decision log, and take labels."""
