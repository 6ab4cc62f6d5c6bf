"""Bayesian optimisation with Gaussian processes.

`process`, `encoding` and `threads` also serve the `auto` agent, so importing them must not load SciPy.
"""
