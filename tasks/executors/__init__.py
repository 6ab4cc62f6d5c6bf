"""Where train and evaluate run."""
