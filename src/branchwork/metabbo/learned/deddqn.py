"""Differential evolution in which a Q-network chooses one of four mutations for each individual.

Sharma, Komninos, López-Ibáñez and Kazakov (2019), "Deep reinforcement learning based parameter control in
differential evolution". The paper decides for one individual at a time; here a generation is decided at
once. Values and distances are measured against the current population's range, not the first one's, so
that they do not vanish as it converges. The feature for the dimension gives way to the population's spread.
"""

from dataclasses import dataclass

import torch
from gymnasium.spaces import Box, MultiDiscrete
from torch import Tensor, nn

from branchwork.metabbo.learned.distributions import ActionValues
from branchwork.metabbo.learned.networks import perceptron
from branchwork.metabbo.learned.protocol import Decision
from branchwork.metabbo.optimizers.de import Population
from branchwork.metabbo.optimizers.protocol import Arena, pick

SIZE, OPERATORS, METRICS, FEATURES = 100, 4, 4, 99
_F, _GENERATIONS_KEPT, _WINDOW, _LIMIT = 0.5, 10, 50, 5

# Each mutation as weights of: the parent, the best individual, and the five partners.
_MUTATIONS = (
    (0, 0, 1, _F, -_F, 0, 0),  # rand/1
    (0, 0, 1, _F, -_F, _F, -_F),  # rand/2
    (0, _F, 1 - _F, _F, -_F, _F, -_F),  # rand-to-best/2
    (1 - _F, 0, _F, _F, -_F, 0, 0),  # current-to-rand/1
)


@dataclass
class Record:
    population: Population
    operators: Tensor  # (runs, SIZE)
    partners: Tensor  # (runs, SIZE, 5): for the next mutation
    history: (
        Tensor  # (runs, generations, 3, OPERATORS, METRICS), newest first: success rate, mean and best gain
    )
    window: Tensor  # (runs, OPERATORS, METRICS): the gains of the last trials
    earlier_best: Tensor  # (runs, 1, dim): before the last generation
    stagnation: Tensor  # (runs, 1): generations since the best improved
    rewards: Tensor  # (runs, SIZE)


class DEDDQNPolicy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q = perceptron(FEATURES, 64, 64, OPERATORS, zero_output=True)

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        return Decision(ActionValues(self.q(observations)), observations.new_zeros(len(observations)), memory)


@dataclass(frozen=True)
class DEDDQN:
    """F = 0.5 and CR = 1. Each individual is an agent with a reward of its own."""

    def spaces(self, dim: int) -> tuple[Box, MultiDiscrete]:
        return Box(-_LIMIT, _LIMIT, (SIZE, FEATURES)), MultiDiscrete([OPERATORS] * SIZE)

    def period(self, dim: int) -> int:
        return 1

    def policy(self) -> DEDDQNPolicy:
        return DEDDQNPolicy()

    def start(self, arena: Arena) -> Record:
        population, runs = Population.scatter(arena, SIZE), arena.runs
        operators, partners = (arena.full(0, runs, SIZE, *more, dtype=torch.long) for more in ((), (5,)))
        history = arena.full(0, runs, _GENERATIONS_KEPT, 3, OPERATORS, METRICS)
        blank = (history[:, 0, 0], population.x[:, :1], arena.full(0, runs, 1), arena.full(0, runs, SIZE))
        return Record(population, operators, partners, history, *blank)

    def observe(self, state: Record) -> Tensor:
        population, history = state.population, state.history
        arena, x, values = population.arena, population.x, population.values
        heights = (values - values.amin(1, keepdim=True)) / _range(values)
        best = pick(x, values.argmin(1, keepdim=True))
        radius = (x - best).norm(dim=2).mean(1, keepdim=True).clamp_(min=1e-15)
        places = ((x - best) / radius[..., None]).float()
        partners = state.partners.flatten(1)
        apart = (pick(places, partners).view(-1, SIZE, 5, arena.dim) - places[:, :, None]).norm(dim=3)
        above = heights[..., None] - heights.gather(1, partners).view_as(apart)
        singles = [heights, heights - heights.median(1, keepdim=True).values, places.norm(dim=2)]
        singles.append((x - state.earlier_best).norm(dim=2) / radius)
        own = torch.cat([apart, above.float(), torch.stack([one.float() for one in singles], 2)], 2)

        latest, before = history[:, 0, 2], history[:, 1, 2]
        shared = [
            heights.mean(1),
            2 * heights.std(1),
            torch.full_like(radius, 1 - population.evaluations / arena.budget),
            radius.log10() / 5,
            state.stagnation * SIZE / arena.budget,
            history.mean(1),
            (latest - before) / (latest + before + 1e-12),
            state.window,
        ]
        common = torch.cat([part.reshape(arena.runs, 1, -1) for part in shared], 2).float()
        return torch.cat(
            [own.clamp_(-_LIMIT, _LIMIT), common.clamp_(-_LIMIT, _LIMIT).expand(-1, SIZE, -1)], 2
        )

    def steer(self, state: Record, actions: Tensor) -> None:
        state.operators = actions

    def rewards(self, state: Record) -> Tensor:
        """The paper's R2, in tenths: 1 for beating the best so far, 0.1 for beating the parent."""
        return state.rewards

    def ask(self, state: Record) -> Tensor:
        population = state.population
        if not population.evaluations:
            return population.x
        x, weights = population.x, population.arena.tensor(_MUTATIONS)[state.operators]
        best = pick(x, population.values.argmin(1, keepdim=True))
        mutants = torch.zeros_like(x)
        for n, vector in enumerate([x, best, *(pick(x, column) for column in state.partners.unbind(2))]):
            mutants.addcmul_(weights[..., n, None], vector)
        return mutants.clamp_(0, 1)

    def tell(self, state: Record, points: Tensor, values: Tensor) -> None:
        population = state.population
        if population.evaluations:
            _record(state, values)
            state.earlier_best = pick(population.x, population.values.argmin(1, keepdim=True))
        population.select(points, values)
        state.partners = torch.stack(population.partners(*[SIZE] * 5), 2)


def _range(values: Tensor) -> Tensor:
    return (values.amax(1, keepdim=True) - values.amin(1, keepdim=True)).clamp_(min=1e-300)


def _record(state: Record, values: Tensor) -> None:
    """A trial's gains are over its parent, the best parent, the best so far and the median parent."""
    parents = state.population.values
    best = parents.amin(1, keepdim=True)
    so_far = torch.cat([best, values[:, :-1]], 1).cummin(1).values
    marks = torch.stack(
        torch.broadcast_tensors(parents, best, so_far, parents.median(1, keepdim=True).values), 1
    )
    gains = ((marks - values[:, None]) / _range(parents)[:, None]).clamp_(0, _LIMIT)  # (runs, METRICS, SIZE)
    used = torch.nn.functional.one_hot(state.operators, OPERATORS).mT.double()  # (runs, OPERATORS, SIZE)
    shares = used / used.sum(2, keepdim=True).clamp_(min=1)
    largest = (used[:, :, None] * gains[:, None]).amax(3)
    newest = torch.stack([shares @ gains.sign().mT, 10 * shares @ gains.mT, largest], 1)
    state.history = torch.cat([newest[:, None], state.history[:, :-1]], 1)
    state.window = used[..., -_WINDOW:] @ gains[..., -_WINDOW:].mT
    state.stagnation = (state.stagnation + 1) * (values.amin(1, keepdim=True) >= best)
    state.rewards = torch.where(values < best, 1, 0.1 * (values < parents))
