"""Families of problems: which problems each has, how they are split, and how a run on them is scored."""
