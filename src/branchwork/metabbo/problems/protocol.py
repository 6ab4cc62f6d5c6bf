"""One problem, and a batch of them evaluated in one call."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

Objective = Callable[[Tensor], Tensor]
"""Points `(runs, n, dim)` to values `(runs, n)`, where each run may have a problem of its own."""


class Problem(Protocol):
    @property
    def bounds(self) -> Sequence[tuple[float, float]]:
        """The lowest and highest value of each variable."""

    @property
    def optimum(self) -> float | None:
        """The lowest value, where known. Scores and training rewards use it; optimizers never see it."""

    def __call__(self, x: Tensor, /) -> Tensor:
        """Float64 points `(..., dim)` to values `(...)`, on the same device."""
