"""Measuring a policy on labelled rows, and fitting its calibration to them."""
