"""What an optimizer is given, and what it must do."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

State = TypeVar("State")


@dataclass(frozen=True)
class Arena:
    """The size of a batch of runs, and their only source of randomness."""

    runs: int
    dim: int
    budget: int
    generator: torch.Generator
    objectives: int = 1
    """Above 1, `tell` gets values `(runs, n, objectives)`."""
    tasks: int = 1
    """The number of consecutive rows that are the tasks of one multitask run, and may share points."""
    start: Tensor | None = None
    """The user's first point `(dim,)`, if any, for an optimizer that searches around one point."""

    @property
    def device(self) -> torch.device:
        return self.generator.device

    # Random numbers are drawn in single precision, which is several times faster and random enough.
    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device, dtype=torch.float32).double()

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=torch.float32).double()

    def integers(self, high: int | Tensor, *shape: int) -> Tensor:
        return (self.uniform(*shape) * high).long()

    def full(self, value: float, *shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.full(shape, value, dtype=dtype, device=self.device)

    def tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)


class Optimizer(Protocol[State]):
    """Minimises over the unit cube, for all the runs of an arena at once.

    One that can handle several objectives says so with the class attribute `multi_objective = True`.
    """

    def start(self, arena: Arena, /) -> State:
        """Everything that changes during the runs lives in the state, and none of it in the optimizer."""

    def ask(self, state: State, /) -> Tensor:
        """The next points, `(runs, n, dim)` in float64. `n` may differ from one call to the next."""

    def tell(self, state: State, points: Tensor, values: Tensor, /) -> None:
        """Update the state with the values `(runs, n)` of those points. They are always finite."""


def pick(population: Tensor, indices: Tensor) -> Tensor:
    """Of `(runs, n, dim)`, the individuals `(runs, k)` of each run, as `(runs, k, dim)`."""
    runs, size, dim = population.shape
    rows = indices + torch.arange(0, runs * size, size, device=indices.device)[:, None]
    return population.reshape(-1, dim).index_select(0, rows.flatten()).view(*indices.shape, dim)
