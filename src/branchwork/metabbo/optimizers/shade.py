"""Differential evolution that draws F and CR around a history of their successful values.

Tanabe and Fukunaga (2013), "Success-history based parameter adaptation for differential evolution".
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.de import Population, placed
from branchwork.metabbo.optimizers.protocol import Arena

_SPREAD = 0.1


@dataclass
class Archive:
    """Parents that were beaten. When it is full, a newcomer replaces a member at random."""

    x: Tensor  # (runs, capacity, dim)
    count: Tensor  # (runs, 1)

    def add(self, arena: Arena, parents: Tensor, beaten: Tensor) -> None:
        capacity = self.x.shape[1]
        slots = self.count + beaten.cumsum(1) - 1
        slots = torch.where(slots < capacity, slots, arena.integers(capacity, *slots.shape))
        self.x = placed(self.x, slots.where(beaten, -1), parents)
        self.count = (self.count + beaten.sum(1, keepdim=True)).clamp_(max=capacity)

    def shrink(self, capacity: int) -> None:
        self.x, self.count = self.x[:, :capacity], self.count.clamp(max=capacity)


@dataclass
class SHADEState:
    population: Population
    archive: Archive
    M_F: Tensor  # (runs, memory)
    M_CR: Tensor
    k: Tensor  # (runs, 1): the next place to write in the memories
    F: Tensor  # (runs, size): what made the trials now out
    CR: Tensor

    @classmethod
    def scatter(cls, arena: Arena, size: int, memory: int, archive: int) -> "SHADEState":
        zero = arena.full(0, arena.runs, 1, dtype=torch.long)
        M_F, M_CR = arena.full(0.5, 2, arena.runs, memory)
        F, CR = arena.full(0.5, 2, arena.runs, size)
        beaten = Archive(arena.full(0, arena.runs, archive, arena.dim), zero)
        return cls(Population.scatter(arena, size), beaten, M_F, M_CR, zero, F, CR)

    def trials(self, elite: int | Tensor) -> Tensor:
        population, arena = self.population, self.population.arena
        if not population.evaluations:
            return population.x
        shape = population.values.shape
        r = arena.integers(self.M_F.shape[1], *shape)
        self.CR = self.M_CR.gather(1, r).add_(arena.normal(*shape), alpha=_SPREAD).clamp_(0, 1)
        self.F = positive_cauchy(self.M_F.gather(1, r), arena.uniform(*shape)).clamp_(0, 1)
        return population.current_to_pbest(self.F, self.CR, elite, self.archive.x, self.archive.count)

    def select(self, trials: Tensor, values: Tensor, *, lehmer_CR: bool) -> None:
        population = self.population
        if population.evaluations:
            gains = (population.values - values).relu_()
            self.archive.add(population.arena, population.x, gains > 0)
            self._remember(gains, lehmer_CR)
        population.select(trials, values)

    def _remember(self, gains: Tensor, lehmer_CR: bool) -> None:
        succeeded = gains.amax(1, keepdim=True) > 0
        for memory, used, lehmer in ((self.M_F, self.F, True), (self.M_CR, self.CR, lehmer_CR)):
            weights = gains * used if lehmer else gains
            mean = ((weights * used).sum(1, keepdim=True) / weights.sum(1, keepdim=True)).nan_to_num_(0)
            memory.scatter_(1, self.k, torch.where(succeeded, mean, memory.gather(1, self.k)))
        self.k = (self.k + succeeded) % self.M_F.shape[1]


def positive_cauchy(centre: Tensor, uniform: Tensor) -> Tensor:
    """Cauchy samples above 0, by the inverse distribution function. The paper redraws until it gets one."""
    lowest = torch.atan(-centre / _SPREAD)
    return centre + _SPREAD * torch.tan(lowest + uniform * (math.pi / 2 - lowest))


@dataclass(frozen=True)
class SHADE:
    population: int = 100
    memory: int = 100

    def start(self, arena: Arena) -> SHADEState:
        return SHADEState.scatter(arena, self.population, self.memory, archive=self.population)

    def ask(self, state: SHADEState) -> Tensor:
        most = max(2, self.population // 5)
        return state.trials(elite=2 + state.population.arena.integers(most - 1, *state.F.shape))

    def tell(self, state: SHADEState, points: Tensor, values: Tensor) -> None:
        state.select(points, values, lehmer_CR=False)
        state.population.keep_best(self.population)
