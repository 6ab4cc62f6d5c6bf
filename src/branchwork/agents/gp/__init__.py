"""Bayesian optimisation with Gaussian processes. Only `agent` loads without PyTorch."""
