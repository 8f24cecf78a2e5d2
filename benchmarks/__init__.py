"""Measurements. `python -m benchmarks` times guard-proxy beside its peers, and `benchmarks.stress` tries to break it.

Every other module here is a script on one subject, named on that subject's page in docs/.
"""
