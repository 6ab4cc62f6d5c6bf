"""CMA-ES restarted in two regimes: ever larger populations, and small ones with small steps.

Hansen (2009), "Benchmarking a BI-population CMA-ES on the BBOB-2009 function testbed". Small populations
are rounded to a multiple of the default one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.cma_update import Gaussians, default_population
from branchwork.metabbo.optimizers.cmaes import DEFAULT_STEP, Strategies, random_means
from branchwork.metabbo.optimizers.protocol import Arena
from branchwork.metabbo.optimizers.rows import put, take

_MOST_BLOCKS = 256
_FEWEST_GENERATIONS = 50


@dataclass
class Regimes:
    """Each field is `(runs,)`. Time is counted in blocks."""

    age: Tensor
    is_large: Tensor
    large_blocks: Tensor
    last_large_age: Tensor
    large_lead: Tensor
    """How much more has gone into large populations than into small ones."""


@dataclass
class Restarts:
    strategies: Strategies
    regimes: Regimes


@dataclass(frozen=True)
class BIPOP:
    def start(self, arena: Arena) -> Restarts:
        affordable = arena.budget // (_FEWEST_GENERATIONS * default_population(arena.dim))
        age, last_large_age, large_lead = arena.full(0, 3, arena.runs, dtype=torch.long)
        regimes = Regimes(age, age.bool(), age + 1, last_large_age, large_lead)
        return Restarts(Strategies.scatter(arena, min(max(1, affordable), _MOST_BLOCKS)), regimes)

    def ask(self, state: Restarts) -> Tensor:
        return state.strategies.sample()

    def tell(self, state: Restarts, points: Tensor, values: Tensor) -> None:
        regimes = state.regimes
        state.strategies.learn(values)
        regimes.age += 1
        overdue = (
            ~regimes.is_large & (regimes.last_large_age > 0) & (2 * regimes.age > regimes.last_large_age)
        )
        ended = (state.strategies.finished | overdue).nonzero().flatten()
        if len(ended):
            following = _next_regimes(take(regimes, ended), state.strategies.generations.z.shape[1])
            put(regimes, ended, following)
            state.strategies.restart(ended, _first_gaussians(state.strategies.arena, following))


def _next_regimes(ended: Regimes, most_blocks: int) -> Regimes:
    """The regime that has spent less goes next. The very first run counts as a small one."""
    large_lead = ended.large_lead + torch.where(ended.is_large, ended.age, -ended.age)
    is_large = large_lead <= 0
    return Regimes(
        age=torch.zeros_like(ended.age),
        is_large=is_large,
        large_blocks=(ended.large_blocks * (1 + is_large)).clamp_(max=most_blocks),
        last_large_age=torch.where(ended.is_large, ended.age, ended.last_large_age),
        large_lead=large_lead,
    )


def _first_gaussians(arena: Arena, regimes: Regimes) -> Gaussians:
    runs = len(regimes.age)
    u, v = arena.uniform(2, runs)
    small_blocks = ((regimes.large_blocks / 2) ** (u * u)).round_().clamp_(min=1).long()
    blocks = torch.where(regimes.is_large, regimes.large_blocks, small_blocks)
    sigma = DEFAULT_STEP * 0.01 ** (v * ~regimes.is_large)
    return Gaussians.around(arena, random_means(arena, runs), sigma, blocks)
