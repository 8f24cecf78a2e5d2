"""Temperatures, binning, thresholds, the gate and metrics. NumPy only."""
