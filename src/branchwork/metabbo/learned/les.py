"""A learned evolution strategy: attention gives the recombination weights, and a network the learning rates.

Lange et al. (2023), "Discovering evolution strategies via meta-black-box optimization". Two things differ.
The weights and rates are one action, so the evolution paths are those of the generation before. And each
point's own value is added to its attention output, which otherwise starts out the same for every point and
gives training nothing to follow.
"""

import math
from dataclasses import dataclass

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from branchwork.metabbo.learned.distributions import Exact
from branchwork.metabbo.learned.networks import perceptron
from branchwork.metabbo.learned.protocol import Decision
from branchwork.metabbo.optimizers.adaptive import relative
from branchwork.metabbo.optimizers.cmaes import DEFAULT_STEP, fold, random_means
from branchwork.metabbo.optimizers.protocol import Arena

SIZE, _OF_A_POINT, _OF_A_VARIABLE, _WIDTH, _LIMIT = 16, 3, 6, 8, 10
_PATH_RATES = (0.1, 0.5, 0.9)
_TIMESCALES = (1, 3, 10, 30, 50, 100, 250, 500, 750, 1000, 1250, 1500, 2000)


@dataclass
class LESState:
    arena: Arena
    m: Tensor  # (runs, 1, dim)
    sigma: Tensor
    paths: Tensor  # (runs, 2, rates, dim): of the mean's moves in units of σ, and of the log of σ's target
    z: Tensor  # (runs, SIZE, dim): the latest generation, standardised
    fitness: Tensor  # (runs, SIZE, _OF_A_POINT)
    best: Tensor  # (runs, 1)
    generation: int = 0


class LESPolicy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.Linear(_OF_A_POINT, 2 * _WIDTH + 1, bias=False)
        self.rates = perceptron(_OF_A_VARIABLE, _WIDTH, 2)
        self.schedule = nn.Linear(len(_TIMESCALES), 2, bias=False)

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        sizes = [SIZE * _OF_A_POINT, len(_TIMESCALES)]
        fitness, time, paths = observations.split([*sizes, observations.shape[1] - sum(sizes)], 1)
        q, k, v = self.attention(fitness.unflatten(1, (SIZE, -1))).split([_WIDTH, _WIDTH, 1], 2)
        weights = (v + (q @ k.mT / _WIDTH**0.5).softmax(2) @ v)[..., 0].softmax(1)
        rates = self.rates(paths.unflatten(1, (-1, _OF_A_VARIABLE))) + self.schedule(time / 4)[:, None]
        actions = torch.cat([weights, rates.sigmoid().flatten(1)], 1)
        return Decision(Exact(actions), observations.new_zeros(len(observations)), memory)


@dataclass(frozen=True)
class LES:
    """A Gaussian with a step size for each variable, and 16 points a generation."""

    def spaces(self, dim: int) -> tuple[Box, Box]:
        observed = SIZE * _OF_A_POINT + len(_TIMESCALES) + dim * _OF_A_VARIABLE
        return Box(-_LIMIT, _LIMIT, (observed,)), Box(0, 1, (SIZE + 2 * dim,))

    def period(self, dim: int) -> int:
        return 1

    def policy(self) -> LESPolicy:
        return LESPolicy()

    def start(self, arena: Arena) -> LESState:
        m, blank = random_means(arena, arena.runs)[:, None], arena.full(0, 0)
        paths = arena.full(0, arena.runs, 2, len(_PATH_RATES), arena.dim)
        sigma, best = torch.full_like(m, DEFAULT_STEP), arena.full(math.inf, arena.runs, 1)
        return LESState(arena, m, sigma, paths, blank, blank, best)

    def observe(self, state: LESState) -> Tensor:
        time = (state.generation / state.arena.tensor(_TIMESCALES) - 1).tanh_().expand(state.arena.runs, -1)
        paths = state.paths.flatten(1, 2).mT.flatten(1)
        return torch.cat([state.fitness.flatten(1), time, paths], 1).clamp_(-_LIMIT, _LIMIT).float()

    def steer(self, state: LESState, actions: Tensor) -> None:
        actions = actions.double()
        weights = actions[:, None, :SIZE] / actions[:, None, :SIZE].sum(2, keepdim=True).clamp_(min=1e-12)
        rate_m, rate_sigma = actions[:, None, SIZE:].unflatten(2, (-1, 2)).unbind(3)
        move, spread = weights @ state.z, (weights @ state.z.square()).sqrt_().clamp_(min=1e-12)
        rates = state.arena.tensor(_PATH_RATES)[:, None]
        state.paths = state.paths.lerp(torch.stack([move, spread.log()], 1), rates)
        state.m = state.m + rate_m * state.sigma * move
        state.sigma = (state.sigma * (1 + rate_sigma * (spread - 1))).clamp_(1e-16, 1)

    def ask(self, state: LESState) -> Tensor:
        state.z = state.arena.normal(state.arena.runs, SIZE, state.arena.dim)
        return fold(state.m.addcmul(state.sigma, state.z))

    def tell(self, state: LESState, points: Tensor, values: Tensor) -> None:
        lowest = values.amin(1, keepdim=True)
        scores = nn.functional.layer_norm(relative(values - lowest), (SIZE,), eps=1e-12)
        ranks = (values[:, :, None] - values[:, None]).sign_().mean(2) / 2
        state.fitness = torch.stack([scores, ranks, (values < state.best).double()], 2)
        state.best, state.generation = torch.minimum(state.best, lowest), state.generation + 1
