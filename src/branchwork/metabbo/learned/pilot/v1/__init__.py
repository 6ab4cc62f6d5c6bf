"""Version 1 of pilot, which decides at fixed intervals for a whole batch of runs.

It runs the weights that were trained for it, and is the `Learnable` that `OptimizerEnv` and the `metabbo`
workload know as `pilot`.
"""
