"""Testing many optimizers on many problems: the request, its jobs, their fan-out, and the results."""
