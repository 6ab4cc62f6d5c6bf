"""Experiment campaigns for people who train optimizers and agents."""

import os

# Prefect sends usage events as it is imported, and Branchwork connects only to what its user named.
os.environ.setdefault("DO_NOT_TRACK", "1")
