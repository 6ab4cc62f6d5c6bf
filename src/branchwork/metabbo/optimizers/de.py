"""Differential evolution, rand/1/bin, and the operators that its descendants share.

Storn and Price (1997), "Differential evolution: a simple and efficient heuristic for global optimization
over continuous spaces".
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.protocol import Arena, pick


@dataclass
class Population:
    arena: Arena
    x: Tensor  # (runs, size, dim)
    values: Tensor  # (runs, size)
    evaluations: int = 0

    @classmethod
    def scatter(cls, arena: Arena, size: int) -> "Population":
        return cls(arena, arena.uniform(arena.runs, size, arena.dim), arena.full(math.inf, arena.runs, size))

    @property
    def size(self) -> int:
        return self.values.shape[1]

    def partners(self, *pools: int | Tensor) -> list[Tensor]:
        """For each individual an index below each pool's size, all distinct and none its own."""
        taken, drawn = [torch.arange(self.size, device=self.arena.device)], []
        for pool in pools:
            index = self.arena.integers(pool - len(taken), *self.values.shape)
            for other in taken:  # in ascending order, so that each is stepped over
                index += index >= other
            drawn.append(index)
            for place, other in enumerate(taken):
                taken[place], index = torch.minimum(other, index), torch.maximum(other, index)
            taken.append(index)
        return drawn

    def current_to_pbest(self, F: Tensor, elite: int | Tensor, donors: Tensor, pool: int | Tensor) -> Tensor:
        """Mutants of a sorted population. The subtracted vector is one of the first `pool` of `donors`."""
        pbest = pick(self.x, self.arena.integers(elite, *self.values.shape))
        r1, r2 = self.partners(self.size, pool)
        return self.x.addcmul(F[..., None], pbest.sub_(self.x).add_(pick(self.x, r1)).sub_(pick(donors, r2)))

    def cross(self, mutants: Tensor, CR: float | Tensor) -> Tensor:
        """Binomial crossover. A variable beyond a bound lands midway between that bound and the parent."""
        inherited = self.arena.uniform(*self.x.shape) < CR
        inherited.scatter_(2, self.arena.integers(self.arena.dim, *self.values.shape, 1), True)
        inside = mutants.clamp(0, 1)
        repaired = inside.lerp(self.x, (mutants - inside).sign_().abs_().mul_(0.5))
        return self.x.lerp(repaired, inherited.double())

    def select(self, trials: Tensor, values: Tensor) -> None:
        self.x = torch.where((values <= self.values)[..., None], trials, self.x)
        self.values = torch.minimum(values, self.values)
        self.evaluations += values.shape[1]

    def keep_best(self, size: int) -> None:
        """Leaves the population sorted, best first."""
        values, order = self.values.sort(dim=1, stable=True)
        self.x, self.values = pick(self.x, order[:, :size]), values[:, :size]


@dataclass(frozen=True)
class DE:
    population: int = 50
    F: float = 0.5
    CR: float = 0.5

    def start(self, arena: Arena) -> Population:
        return Population.scatter(arena, self.population)

    def ask(self, state: Population) -> Tensor:
        if not state.evaluations:
            return state.x
        base, plus, minus = (pick(state.x, r) for r in state.partners(*[state.size] * 3))
        return state.cross(base.add_(plus.sub_(minus), alpha=self.F), self.CR)

    def tell(self, state: Population, points: Tensor, values: Tensor) -> None:
        state.select(points, values)
