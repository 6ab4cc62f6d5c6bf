"""What is minimised: the BBOB suite, users' own functions, and batches of either."""
