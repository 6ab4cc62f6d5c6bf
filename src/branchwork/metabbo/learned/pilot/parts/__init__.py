"""The optimizers that pilot chooses among. Each does one run in the unit cube, in NumPy."""
