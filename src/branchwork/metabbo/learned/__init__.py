"""Optimizers that a policy steers, each with its policy."""
