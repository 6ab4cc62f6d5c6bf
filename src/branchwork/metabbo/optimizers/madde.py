"""MadDE: differential evolution with three mutations, chosen by their recent gains.

Biswas, Saha, De, Cobb, Das and Jalaian (2021), "Improving differential evolution through Bayesian
hyperparameter optimization". Gains are not divided by the parent's value, so that adding a constant to a
function changes nothing.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers import adaptive
from branchwork.metabbo.optimizers.adaptive import Successes
from branchwork.metabbo.optimizers.de import Population
from branchwork.metabbo.optimizers.protocol import Arena, pick
from branchwork.metabbo.optimizers.shade import Archive

_P, _P_QBX, _ARCHIVE_RATE = 0.18, 0.01, 2.3


@dataclass
class MadDEMemory:
    """All that MadDE keeps beside a population, which must be sorted best first."""

    successes: Successes
    archive: Archive
    chances: Tensor  # (runs, 3): of each mutation
    used: Tensor  # (runs, first size, 3): the F, CR and mutation of the trials now out

    @classmethod
    def empty(cls, arena: Arena, size: int) -> "MadDEMemory":
        archive = adaptive.empty_archive(arena, round(_ARCHIVE_RATE * size))
        chances, used = arena.full(1 / 3, arena.runs, 3), arena.full(0, arena.runs, size, 3)
        return cls(Successes.around(arena, 0.2, 10 * arena.dim), archive, chances, used)

    def trials(self, population: Population) -> Tensor:
        arena, x, size, t = population.arena, population.x, population.size, adaptive.spent(population)
        shape = population.values.shape
        F, CR = self.successes.draw(arena, size)
        mutation = (arena.uniform(*shape, 1) > self.chances.cumsum(1)[:, None, :2]).sum(2)
        self.used[:, :size] = torch.stack([F, CR, mutation], 2)

        r1, r2, r3 = population.partners(size, size, size + self.archive.count)
        x_r1, F = pick(x, r1), F[..., None]
        elite, wide_elite = (max(2, round(share * size)) for share in (_P, (2 - t) * _P))
        to_pbest = (pick(x, arena.integers(elite, *shape)) - x) * (mutation == 0)[..., None]
        from_own = x + F * (to_pbest + x_r1 - pick(torch.cat([x, self.archive.x], 1), r3))
        x_qbest = pick(x, arena.integers(wide_elite, *shape))
        # The paper scales x_r1 about the origin of a symmetric box, which here is the cube's centre.
        from_random = 0.5 + F * (x_r1 - 0.5 + (0.5 + 0.5 * t) * (x_qbest - pick(x, r2)))
        mutants = torch.where((mutation == 2)[..., None], from_random, from_own)

        bases = torch.where(arena.uniform(*shape, 1) < _P_QBX, pick(x, arena.integers(wide_elite, *shape)), x)
        return Population(arena, bases, population.values).cross(mutants, CR[..., None])

    def select(self, population: Population, trials: Tensor, values: Tensor) -> None:
        gains = (population.values - values).relu_()
        F, CR, mutation = self.used[:, : population.size].unbind(2)
        self.archive.add(population.arena, population.x, gains > 0)
        self.successes.remember(F, CR, gains, new_share=1)
        self.chances = adaptive.mean_gain_shares(gains, mutation.long(), 3)
        population.select(trials, values)

    def shrink(self, size: int) -> None:
        self.archive.shrink(round(_ARCHIVE_RATE * size))


@dataclass(frozen=True)
class MadDE:
    """The population shrinks linearly from 2·dim² to 4."""

    def start(self, arena: Arena) -> tuple[Population, MadDEMemory]:
        size = adaptive.first_size(arena, 2 * arena.dim**2)
        return Population.scatter(arena, size), MadDEMemory.empty(arena, size)

    def ask(self, state: tuple[Population, MadDEMemory]) -> Tensor:
        population, memory = state
        return memory.trials(population) if population.evaluations else population.x

    def tell(self, state: tuple[Population, MadDEMemory], points: Tensor, values: Tensor) -> None:
        population, memory = state
        if population.evaluations:
            memory.select(population, points, values)
        else:
            population.select(points, values)
        first = memory.used.shape[1]
        population.keep_best(round(first + (adaptive.LAST_SIZE - first) * adaptive.spent(population)))
        memory.shrink(population.size)
