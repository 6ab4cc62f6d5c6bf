"""What pilot needs of each optimizer that it runs."""

from collections.abc import Generator
from typing import Protocol

from branchwork.metabbo.outcomes import Floats

Iteration = Generator[Floats, Floats, None]
"""Yields points `(n, dim)` in the unit cube, and is sent their values. A failed point's value is +inf."""


class Part(Protocol):
    finished: bool
    """Whether more iterations would be of no use."""
    step: float
    """How far it now moves, as a share of the range."""
    spread: float
    """How much the values of its latest iteration differed."""
    fit: float
    """From 0 to 1, how well the function has lately met the optimizer's assumptions."""

    @property
    def shape(self) -> Floats | None:
        """A matrix S for which S Sᵀ is proportional to its estimate of the inverse Hessian, if it has one."""

    def iterate(self) -> Iteration: ...
