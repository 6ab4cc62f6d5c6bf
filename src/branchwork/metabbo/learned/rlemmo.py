"""A niching optimizer in which a policy chooses one of five operators for each individual.

Lian, Ma, Guo, Huang and Gong (2024), "RLEMMO: evolutionary multimodal optimization assisted by deep
reinforcement learning". The paper measures values from the optimum; here they are measured from the
population's best. The action is each individual's preferences, from which its operator is drawn in every
generation, so that exploration can move the whole population's choices at once.
"""

from dataclasses import dataclass

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from branchwork.metabbo.learned.distributions import HerdGaussian
from branchwork.metabbo.learned.gleet.network import WIDTH, Block
from branchwork.metabbo.learned.networks import perceptron
from branchwork.metabbo.learned.protocol import Decision
from branchwork.metabbo.optimizers.adaptive import relative, spent
from branchwork.metabbo.optimizers.de import Population
from branchwork.metabbo.optimizers.protocol import Arena, pick

SIZE, OPERATORS, FEATURES = 100, 5, 12
_NEIGHBOURS, _F, _CR, _PERIOD, _LIMIT = 4, 0.5, 0.9, 5, 5


@dataclass
class Niches:
    population: Population
    chances: Tensor  # (runs, SIZE, OPERATORS): cumulative
    neighbours: Tensor  # (runs, SIZE, _NEIGHBOURS), nearest first
    stagnation: Tensor  # (runs, SIZE): generations since each individual's last gain


class RLEMMOPolicy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.attention = nn.Linear(FEATURES, WIDTH), Block()
        self.actor, self.critic = perceptron(WIDTH, 16, OPERATORS, zero_output=True), perceptron(WIDTH, 16, 1)

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        embedded = self.embed(observations)
        mixed = self.attention(embedded, embedded)
        sigma = mixed.new_ones(len(mixed), 1, OPERATORS)
        preferences = HerdGaussian(self.actor(mixed), 2 * sigma, sigma)
        return Decision(preferences, self.critic(mixed.mean(1)).flatten(), memory)


@dataclass(frozen=True)
class RLEMMO:
    """An individual's niche is its four nearest. Niches and preferences last five generations."""

    def spaces(self, dim: int) -> tuple[Box, Box]:
        return Box(-_LIMIT, _LIMIT, (SIZE, FEATURES)), Box(-20, 20, (SIZE, OPERATORS))

    def period(self, dim: int) -> int:
        return _PERIOD

    def policy(self) -> RLEMMOPolicy:
        return RLEMMOPolicy()

    def start(self, arena: Arena) -> Niches:
        blank = arena.full(0, 0)
        return Niches(Population.scatter(arena, SIZE), blank, blank, arena.full(0, arena.runs, SIZE))

    def observe(self, state: Niches) -> Tensor:
        population = state.population
        x, heights = population.x, relative(population.values - population.values.amin(1, keepdim=True))
        near = state.neighbours.flatten(1)
        distances = (pick(x, near).unflatten(1, (SIZE, -1)) - x[:, :, None]).norm(dim=3)
        above = heights[..., None] - heights.gather(1, near).view_as(distances)
        columns = [
            torch.full_like(heights, 2 * spent(population) - 1),
            x.std(1).mean(1, keepdim=True),
            heights.mean(1, keepdim=True),
            heights,
            _decades(heights),
            heights.argsort(1).argsort(1) / SIZE,
            (x - pick(x, heights.argmin(1, keepdim=True))).norm(dim=2) / population.arena.dim**0.5,
            _decades(distances[..., 0]),
            _decades(distances[..., -1]),
            above.sign().mean(2),
            _decades(above.abs().mean(2)),
            state.stagnation.log1p() / 3,
        ]
        return torch.stack([column.float().expand(-1, SIZE) for column in columns], 2).clamp_(-_LIMIT, _LIMIT)

    def steer(self, state: Niches, actions: Tensor) -> None:
        state.chances = actions.double().softmax(2).cumsum(2)

    def ask(self, state: Niches) -> Tensor:
        population, arena, x = state.population, state.population.arena, state.population.x
        if not population.evaluations:
            return x
        shape, own = population.values.shape, torch.arange(SIZE, device=x.device).expand(arena.runs, -1)
        niche = torch.cat([own[..., None], state.neighbours], 2)
        lowest = population.values.gather(1, niche.flatten(1)).view_as(niche).min(2, keepdim=True).indices
        leader = niche.gather(2, lowest)[..., 0]
        first, second = arena.integers(_NEIGHBOURS, *shape), 1 + arena.integers(_NEIGHBOURS - 1, *shape)
        third = (second + arena.integers(_NEIGHBOURS - 2, *shape)) % (_NEIGHBOURS - 1) + 1
        n1, n2, n3 = (
            state.neighbours.gather(2, (first + offset)[..., None] % _NEIGHBOURS)[..., 0]
            for offset in (0, second, third)
        )
        r1, r2, r3 = population.partners(SIZE, SIZE, SIZE)
        # Each operator is base + F·(toward − base) + F·(plus − minus). The first only adds Gaussian noise.
        operators = [
            (own, own, own, own),
            (own, leader, n1, n2),
            (n1, n1, n2, n3),
            (own, leader.gather(1, r3), r1, r2),
            (r1, r1, r2, r3),
        ]
        chosen = (arena.uniform(*shape, 1) > state.chances[..., :-1]).sum(2, keepdim=True)
        base, toward, plus, minus = (
            pick(x, torch.stack(role, 2).gather(2, chosen)[..., 0]) for role in zip(*operators, strict=True)
        )
        steps = arena.tensor([10.0**-power for power in range(1, 9)])[arena.integers(8, *shape, 1)]
        mutants = base + _F * (toward - base + plus - minus) + (chosen == 0) * steps * arena.normal(*x.shape)
        return population.cross(mutants, _CR)

    def tell(self, state: Niches, points: Tensor, values: Tensor) -> None:
        population = state.population
        state.stagnation = (state.stagnation + 1) * (values >= population.values)
        population.select(points, values)
        if population.evaluations // SIZE % _PERIOD == 1:
            distances = torch.cdist(population.x, population.x)
            distances.diagonal(dim1=1, dim2=2).fill_(torch.inf)
            state.neighbours = distances.topk(_NEIGHBOURS, largest=False).indices


def _decades(x: Tensor) -> Tensor:
    return (x + 1e-9).log10_() / 4
