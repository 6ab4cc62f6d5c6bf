"""NL-SHADE-RSP: SHADE with a population that shrinks quickly at first, and selective pressure by rank.

Stanovov, Akhmedova and Semenkin (2021), "NL-SHADE-RSP algorithm with adaptive archive and selective
pressure for CEC 2021 numerical optimization".
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers import adaptive
from branchwork.metabbo.optimizers.adaptive import Successes
from branchwork.metabbo.optimizers.de import Population
from branchwork.metabbo.optimizers.protocol import Arena, pick
from branchwork.metabbo.optimizers.shade import Archive

_ARCHIVE_RATE = 2.1


@dataclass
class NLSHADEMemory:
    """All that NL-SHADE keeps beside a population, which must be sorted best first."""

    successes: Successes
    archive: Archive
    p_archive: Tensor  # (runs, 1): the chance that the subtracted vector comes from the archive
    used: Tensor  # (runs, first size, 3): the F, CR and use of the archive of the trials now out

    @classmethod
    def empty(cls, arena: Arena, size: int) -> "NLSHADEMemory":
        archive = adaptive.empty_archive(arena, round(_ARCHIVE_RATE * size))
        p_archive, used = arena.full(0.5, arena.runs, 1), arena.full(0, arena.runs, size, 3)
        return cls(Successes.around(arena, 0.2, 20 * arena.dim), archive, p_archive, used)

    def trials(self, population: Population) -> Tensor:
        arena, x, size, t = population.arena, population.x, population.size, adaptive.spent(population)
        shape = population.values.shape
        F, CR = self.successes.draw(arena, size)
        CR = CR.sort(1).values  # better individuals change less
        archived = (arena.uniform(*shape) < self.p_archive) & (self.archive.count > 0)
        self.used[:, :size] = torch.stack([F, CR, archived], 2)

        pbest = arena.integers(max(2, round((0.2 + 0.2 * t) * size)), *shape)
        (r1,) = population.partners(size)
        by_rank = (arena.uniform(*shape).mul_(1 / math.e - 1).log1p_() * -size).long()  # ∝ exp(−rank / size)
        r2 = torch.where(archived, size + arena.integers(self.archive.count, *shape), by_rank)
        step = pick(x, pbest) - x + pick(x, r1) - pick(torch.cat([x, self.archive.x], 1), r2)
        return population.mix(x.addcmul(F[..., None], step), _inherited(arena, CR, t))

    def select(self, population: Population, trials: Tensor, values: Tensor) -> None:
        gains = (population.values - values).relu_()
        F, CR, archived = self.used[:, : population.size].unbind(2)
        self.archive.add(population.arena, population.x, gains > 0)
        self.successes.remember(F, CR, gains, new_share=0.5)
        self.p_archive = adaptive.mean_gain_shares(gains, archived.long(), 2)[:, 1:]
        population.select(trials, values)

    def shrink(self, size: int) -> None:
        self.archive.shrink(round(_ARCHIVE_RATE * size))


def _inherited(arena: Arena, CR: Tensor, t: float) -> Tensor:
    """Which variables come from the mutant: by exponential crossover in half of the generations.

    In the others it is binomial, with a rate that rises from 0 to 1 over the second half of the budget.
    """
    after_start = torch.arange(arena.dim, device=arena.device) - arena.integers(arena.dim, *CR.shape, 1)
    more = (arena.uniform(*CR.shape).log_() / CR.clamp(1e-12, 1 - 1e-12).log_())[..., None]
    binomial = (arena.uniform(*after_start.shape) < 2 * (t - 0.5)) | (after_start == 0)
    return torch.where(arena.uniform(len(CR), 1, 1) < 0.5, after_start % arena.dim <= more, binomial)


def shrunk(first: int, last: int, t: float) -> int:
    """The population's size once the share `t` of the budget is spent."""
    return round(first + (last - first) * math.pow(t, 1 - t))


@dataclass(frozen=True)
class NLSHADE:
    size_per_dim: int = 30

    def start(self, arena: Arena) -> tuple[Population, NLSHADEMemory]:
        size = adaptive.first_size(arena, self.size_per_dim * arena.dim)
        return Population.scatter(arena, size), NLSHADEMemory.empty(arena, size)

    def ask(self, state: tuple[Population, NLSHADEMemory]) -> Tensor:
        population, memory = state
        return memory.trials(population) if population.evaluations else population.x

    def tell(self, state: tuple[Population, NLSHADEMemory], points: Tensor, values: Tensor) -> None:
        population, memory = state
        if population.evaluations:
            memory.select(population, points, values)
        else:
            population.select(points, values)
        population.keep_best(shrunk(memory.used.shape[1], adaptive.LAST_SIZE, adaptive.spent(population)))
        memory.shrink(population.size)
