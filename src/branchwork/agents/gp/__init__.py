"""Bayesian optimisation with Gaussian processes, in NumPy alone. The `auto` agent shares its parts."""
