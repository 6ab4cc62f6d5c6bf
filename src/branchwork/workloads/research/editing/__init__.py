"""The forms in which a model gives an edit, and how each is applied."""
