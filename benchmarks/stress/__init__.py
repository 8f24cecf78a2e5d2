"""The trials of `python -m benchmarks.stress`."""
