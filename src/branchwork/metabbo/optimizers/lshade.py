"""SHADE with a population that shrinks linearly to four as the budget is spent.

Tanabe and Fukunaga (2014), "Improving the search performance of SHADE using linear population size
reduction". The rule that fixes CR at 0 for good is left out.
"""

from dataclasses import dataclass

from torch import Tensor

from branchwork.metabbo.optimizers.protocol import Arena
from branchwork.metabbo.optimizers.shade import SHADEState

_LAST_SIZE = 4


@dataclass(frozen=True)
class LSHADE:
    size_per_dim: int = 18
    memory: int = 6
    archive_rate: float = 2.6
    p: float = 0.11

    def start(self, arena: Arena) -> SHADEState:
        size = self.size_per_dim * arena.dim
        return SHADEState.scatter(arena, size, self.memory, archive=round(self.archive_rate * size))

    def ask(self, state: SHADEState) -> Tensor:
        return state.trials(elite=max(2, round(self.p * state.population.size)))

    def tell(self, state: SHADEState, points: Tensor, values: Tensor) -> None:
        state.select(points, values, lehmer_CR=True)
        population, arena = state.population, state.population.arena
        first = self.size_per_dim * arena.dim
        size = round(first + (_LAST_SIZE - first) * min(1, population.evaluations / arena.budget))
        population.keep_best(size)
        state.archive.shrink(round(self.archive_rate * size))
