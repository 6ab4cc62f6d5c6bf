"""Differential evolution whose F and CR an LSTM sets for each individual.

Sun, Liu, Bäck and Xu (2021), "Learning adaptive differential evolution algorithm from optimization
experiences by policy gradient". Here the individuals share part of their exploration noise, since independent
noise averages out over a population.
"""

import math
from dataclasses import dataclass

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from branchwork.metabbo.learned.distributions import HerdGaussian
from branchwork.metabbo.learned.protocol import Decision
from branchwork.metabbo.optimizers.de import Population
from branchwork.metabbo.optimizers.protocol import Arena

SIZE, BINS, CELLS = 50, 5, 50
_FEWEST_ELITE = 2


@dataclass
class Evolution:
    population: Population
    controls: Tensor  # (runs, SIZE, 2): F and CR, by rank
    fitness: Tensor  # (runs, SIZE): sorted, from 0 to 1
    histogram: Tensor  # (runs, BINS): shares of the population
    mean_histogram: Tensor


class LDEPolicy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTMCell(SIZE + 2 * BINS, CELLS)
        self.shared = nn.Linear(CELLS, 2)
        self.by_rank = nn.Linear(CELLS, SIZE * 2)
        self.log_sigmas = nn.Parameter(torch.tensor([[0.1, 0.1], [0.2, 0.2]]).log())
        self.critic = nn.Linear(CELLS, 1)

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        h, c = self.lstm(observations, memory.chunk(2, dim=1) if memory.numel() else None)
        mean = 0.5 + 0.3 * self.shared(h)[:, None] + 0.01 * self.by_rank(h).view(-1, SIZE, 2)
        own_sigma, shared_sigma = self.log_sigmas.exp()[:, None, None].expand(-1, len(h), 1, 2)
        return Decision(
            HerdGaussian(mean, own_sigma, shared_sigma), self.critic(h).flatten(), torch.cat([h, c], 1)
        )


@dataclass(frozen=True)
class LDE:
    """current-to-pbest/1/bin, where the elite narrows from everyone to two as the budget is spent."""

    def spaces(self, dim: int) -> tuple[Box, Box]:
        return Box(0, 1, (SIZE + 2 * BINS,)), Box(0, 1, (SIZE, 2))

    def period(self, dim: int) -> int:
        return 1

    def policy(self) -> LDEPolicy:
        return LDEPolicy()

    def start(self, arena: Arena) -> Evolution:
        controls, even = arena.full(0.5, arena.runs, SIZE, 2), arena.full(1 / BINS, arena.runs, BINS)
        return Evolution(
            Population.scatter(arena, SIZE), controls, arena.full(0, arena.runs, SIZE), even, even
        )

    def observe(self, state: Evolution) -> Tensor:
        return torch.cat([state.fitness, state.histogram, state.mean_histogram], 1).float()

    def steer(self, state: Evolution, actions: Tensor) -> None:
        state.controls = actions.double().clamp(0, 1)

    def ask(self, state: Evolution) -> Tensor:
        population = state.population
        if not population.evaluations:
            return population.x
        elite = math.ceil(SIZE + (_FEWEST_ELITE - SIZE) * population.evaluations / population.arena.budget)
        F, CR = state.controls.unbind(2)
        return population.current_to_pbest(F, CR, elite, archive=population.x, archived=0)

    def tell(self, state: Evolution, points: Tensor, values: Tensor) -> None:
        population = state.population
        population.select(points, values)
        population.keep_best(SIZE)
        gaps = population.values - population.values[:, :1]
        state.fitness = gaps / gaps[:, -1:].clamp(min=1e-300)
        bins = (state.fitness * BINS).long().clamp_(max=BINS - 1)
        state.histogram = (
            torch.zeros_like(state.histogram).scatter_add_(1, bins, torch.ones_like(gaps)) / SIZE
        )
        state.mean_histogram = state.mean_histogram.lerp(state.histogram, SIZE / population.evaluations)
