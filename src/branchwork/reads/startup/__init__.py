"""Goes on the PYTHONPATH of a stage. It is for any Python from 3.8 on, with the standard library only."""
