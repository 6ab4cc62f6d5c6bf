"""Experiment campaigns for people who train optimizers and agents."""
