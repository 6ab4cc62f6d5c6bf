"""The numbers that identify a problem within its suite. Importing this loads no torch."""

from typing import NamedTuple


class ProblemKey(NamedTuple):
    """What a suite builds a problem from: an item that has been checked, with its defaults filled in."""

    function: int
    instance: int
    dim: int
    objectives: int = 1
    variant: int = 0
    """Above 0, the seed of a distortion: a new problem made from one of `bbob`."""
