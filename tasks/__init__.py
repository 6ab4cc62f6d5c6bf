"""Prefect tasks, one file a step, and the executors that train and evaluate run on."""
