"""Differential evolution, rand/1/bin, and the operators that its descendants share.

Storn and Price (1997), "Differential evolution: a simple and efficient heuristic for global optimization
over continuous spaces".
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers import de_kernel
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
        shape = self.values.shape
        drawn = torch.stack([self.arena.integers(pool - n, *shape) for n, pool in enumerate(pools, 1)]).cpu()
        de_kernel.step_over(drawn.numpy())
        return list(drawn.to(self.x.device))

    def current_to_pbest(
        self, F: Tensor, CR: Tensor, elite: int | Tensor, archive: Tensor, archived: int | Tensor
    ) -> Tensor:
        """Trials of a sorted population. They may subtract one of the first `archived` of `archive`."""
        pbest = self.arena.integers(elite, *self.values.shape)
        own = torch.arange(self.size, device=pbest.device).expand_as(pbest)
        return self.trials([own, pbest, *self.partners(self.size, self.size + archived)], F, CR, archive)

    def trials(self, vectors: list[Tensor], F: Tensor, CR: Tensor, archive: Tensor) -> Tensor:
        """`cross` of the mutants base + F·(toward − base + plus − minus).

        `vectors` are those four indices, and like F and CR `(runs, size)`. Beyond the population, `minus`
        counts on into `archive`.
        """
        if not self.x.is_cpu:
            base, toward, plus, minus = (pick(torch.cat([self.x, archive], 1), index) for index in vectors)
            return self.cross(base.addcmul(F[..., None], toward - base + plus - minus), CR[..., None])
        draws = torch.rand(self.x.shape, generator=self.arena.generator, dtype=torch.float32)
        forced, out = self.arena.integers(self.arena.dim, *F.shape), self.x.new_empty(self.x.shape)
        given = (self.x, archive, torch.stack(vectors), F, CR, draws, forced, out)
        de_kernel.trials(*(tensor.contiguous().numpy() for tensor in given))
        return out

    def cross(self, mutants: Tensor, CR: float | Tensor) -> Tensor:
        """Binomial crossover. A variable beyond a bound lands midway between that bound and the parent."""
        inherited = self.arena.uniform(*self.x.shape) < CR
        inherited.scatter_(2, self.arena.integers(self.arena.dim, *self.values.shape, 1), True)
        return self.mix(mutants, inherited)

    def mix(self, mutants: Tensor, inherited: Tensor) -> Tensor:
        """The mutants' variables where `inherited`, repaired as in `cross`, and elsewhere the parents'."""
        inside = mutants.clamp(0, 1)
        repaired = inside.lerp(self.x, (mutants - inside).sign_().abs_().mul_(0.5))
        return self.x.lerp(repaired, inherited.double())

    def select(self, trials: Tensor, values: Tensor) -> None:
        self.x = replaced(self.x, values <= self.values, trials)
        self.values = torch.minimum(values, self.values)
        self.evaluations += values.shape[1]

    def keep_best(self, size: int) -> None:
        """Leaves the population sorted, best first."""
        values, order = self.values.sort(dim=1, stable=True)
        self.x, self.values = pick(self.x, order[:, :size]), values[:, :size]


def replaced(x: Tensor, which: Tensor, new: Tensor) -> Tensor:
    """A copy of `x` `(runs, n, any)` with the rows `which` taken from `new`. Faster than `torch.where`."""
    return placed(x.clone(), torch.arange(1, x.shape[1] + 1, device=x.device).mul(which).sub_(1), new)


def placed(into: Tensor, places: Tensor, rows: Tensor) -> Tensor:
    """`into`, with each of `rows` put in its place, or nowhere for -1. Of two for one place the later wins.

    On the CPU this changes `into` itself.
    """
    changed = into.cpu().contiguous()
    de_kernel.copy_rows(changed.numpy(), places.cpu().numpy(), rows.cpu().contiguous().numpy())
    return changed.to(into.device)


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
        base, plus, minus = state.partners(*[state.size] * 3)
        F, CR = (torch.full_like(state.values, setting) for setting in (self.F, self.CR))
        return state.trials([base, base, plus, minus], F, CR, archive=state.x)

    def tell(self, state: Population, points: Tensor, values: Tensor) -> None:
        state.select(points, values)
