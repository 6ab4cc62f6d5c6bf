"""A population optimizer whose mutation and crossover are networks, trained by backpropagation.

Li, Wu, Li, Zhang, Wang and Liu (2024), "Pretrained optimization model for zero-shot black box optimization",
first published as GLHF. Attention among the individuals gives a matrix S, and the mutants are S times the
population, with half of S dropped at random. Here the population is taken about its centre, so that moving
a problem changes nothing, and an individual's distance from that centre is its third feature.
"""

from dataclasses import dataclass

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from branchwork.metabbo.learned.distributions import Exact
from branchwork.metabbo.learned.networks import perceptron
from branchwork.metabbo.learned.protocol import Decision
from branchwork.metabbo.optimizers.adaptive import relative
from branchwork.metabbo.optimizers.de import Population
from branchwork.metabbo.optimizers.protocol import Arena

SIZE, FEATURES, WIDTH = 100, 3, 16
_REACH = 0.3  # with all of S at ±1, the dropping scatters mutants 1.5 times as widely as the population


@dataclass
class Mixing:
    population: Population
    actions: Tensor  # (runs, SIZE, SIZE + 2): each individual's row of S, its own weight and its CR


class GLHFPolicy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(FEATURES, 2 * WIDTH), nn.Tanh())
        self.query, self.key = nn.Linear(2 * WIDTH, WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.own = perceptron(2 * WIDTH, WIDTH, 2)

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        embedded = self.embed(observations)
        S = (self.query(embedded).tanh() / WIDTH**0.5 @ self.key(embedded).tanh().mT).tanh()
        actions = torch.cat([S, self.own(embedded).sigmoid()], 2)
        return Decision(Exact(actions), observations.new_zeros(len(observations)), memory)


@dataclass(frozen=True)
class GLHF:
    def spaces(self, dim: int) -> tuple[Box, Box]:
        return Box(-10, 10, (SIZE, FEATURES)), Box(-1, 1, (SIZE, SIZE + 2))

    def period(self, dim: int) -> int:
        return 1

    def policy(self) -> GLHFPolicy:
        return GLHFPolicy()

    def start(self, arena: Arena) -> Mixing:
        return Mixing(Population.scatter(arena, SIZE), arena.full(0, 0))

    def observe(self, state: Mixing) -> Tensor:
        x, values = state.population.x, state.population.values
        ranks = torch.arange(SIZE).to(values).expand_as(values)
        distances = relative((x - x.mean(1, keepdim=True)).norm(dim=2))
        features = torch.stack([relative(values - values[:, :1]), ranks, distances], 1)
        return nn.functional.layer_norm(features, (SIZE,), eps=1e-12).mT.float()

    def steer(self, state: Mixing, actions: Tensor) -> None:
        state.actions = actions

    def ask(self, state: Mixing) -> Tensor:
        x, arena = state.population.x, state.population.arena
        if not state.population.evaluations:
            return x
        S, own, CR = state.actions.split([SIZE, 1, 1], 2)
        kept = torch.empty_like(S, requires_grad=False).uniform_(generator=arena.generator).round_()
        centre = x.mean(1, keepdim=True)
        mutants = centre + own * (x - centre) + _REACH * ((S * kept) @ (x - centre).float())
        # The draw is all or nothing, but its gradient is that of CR (the straight-through estimator).
        inherited = (arena.uniform(*x.shape) < CR).double() + (CR - CR.detach())
        return x.lerp(mutants, inherited).clamp(0, 1)

    def tell(self, state: Mixing, points: Tensor, values: Tensor) -> None:
        state.population.select(points, values)
        state.population.keep_best(SIZE)
