"""Hand-designed optimizers, one a file, each batched over runs and searching the unit cube."""
