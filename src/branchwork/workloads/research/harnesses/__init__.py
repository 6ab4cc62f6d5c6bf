"""The ways to run and score a version of the code."""
