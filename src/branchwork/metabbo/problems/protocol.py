"""One problem, and a batch of them evaluated in one call."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

Objective = Callable[[Tensor], Tensor]
"""Points `(runs, n, dim)` to values `(runs, n)`, where each run may have a problem of its own."""


class Problem(Protocol):
    """A function to minimise within bounds. Optional attributes make it one of a special kind.

    - `objectives` and `front`: it returns values `(..., objectives)`, and `front` is a tensor
      `(points, objectives)` of its Pareto front.
    - `peaks`: a tensor `(peaks, dim)` of its global optima, all of which are to be found.
    - `tasks`: problems of one dimension that are solved together.
    - `noise_free` and `add_noise(values, generator)`: the problem without its noise, and the noise.
    """

    @property
    def bounds(self) -> Sequence[tuple[float, float]]:
        """The lowest and highest value of each variable."""

    @property
    def optimum(self) -> float | None:
        """The lowest value, where known. Scores and training rewards use it; optimizers never see it."""

    def __call__(self, x: Tensor, /) -> Tensor:
        """Float64 points `(..., dim)` to values `(...)`, on the same device."""
