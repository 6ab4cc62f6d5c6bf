"""Running the model's code in a sandbox, within limits."""
