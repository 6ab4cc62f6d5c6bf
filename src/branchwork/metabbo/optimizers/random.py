"""Uniform random search: the floor that every optimizer should clear."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from branchwork.metabbo.optimizers.protocol import Arena


@dataclass(frozen=True)
class RandomSearch:
    population: int = 100
    multi_objective: ClassVar[bool] = True

    def start(self, arena: Arena) -> Arena:
        return arena

    def ask(self, state: Arena) -> Tensor:
        return state.uniform(state.runs, self.population, state.dim)

    def tell(self, state: Arena, points: Tensor, values: Tensor) -> None:
        """There is nothing to learn."""
