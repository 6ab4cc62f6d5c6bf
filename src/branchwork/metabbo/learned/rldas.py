"""Dynamic algorithm selection: a policy chooses which of NL-SHADE, MadDE and jDE21 runs next.

Guo et al. (2024), "Deep reinforcement learning for dynamic algorithm selection: a proof-of-principle study
on differential evolution". The three share one population, and each keeps its own memory while it waits.
The paper's landscape features that cost evaluations are replaced by ones that the population gives for free.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

from branchwork.metabbo.learned.distributions import Categorical
from branchwork.metabbo.learned.networks import perceptron
from branchwork.metabbo.learned.protocol import Decision
from branchwork.metabbo.optimizers import adaptive
from branchwork.metabbo.optimizers.de import Population
from branchwork.metabbo.optimizers.jde21 import SMALL, Subpopulation
from branchwork.metabbo.optimizers.madde import MadDEMemory
from branchwork.metabbo.optimizers.nlshade import NLSHADEMemory, shrunk
from branchwork.metabbo.optimizers.protocol import Arena
from branchwork.metabbo.optimizers.rows import put, take

VARIANTS, _OF_THE_POPULATION, _OF_A_VARIANT = 3, 7, 5
FEATURES = _OF_THE_POPULATION + VARIANTS * _OF_A_VARIANT
_PERIOD, _SIZE_PER_DIM, _LAST_SIZE, _LIMIT = 25, 17, 2 * SMALL, 5


@dataclass
class _JDEMemory:
    """jDE21 on a sorted population, whose best ten are its small one. F and CR are kept by rank."""

    settings: Tensor  # (runs, first size, 2)
    tried: Tensor

    def trials(self, population: Population) -> Tensor:
        small, big = self._groups(population)
        trials = torch.cat([small.trials(population.x[:, :0]), big.trials(population.x[:, :1])], 1)
        self.tried[:, : population.size] = torch.cat([small.tried, big.tried], 1)
        return trials

    def select(self, population: Population, trials: Tensor, values: Tensor) -> None:
        small, big = self._groups(population)
        small.select(trials[:, :SMALL], values[:, :SMALL])
        big.select(trials[:, SMALL:], values[:, SMALL:])
        self.settings[:, : population.size] = torch.cat([small.settings, big.settings], 1)
        population.x = torch.cat([small.population.x, big.population.x], 1)
        population.values = torch.cat([small.population.values, big.population.values], 1)

    def shrink(self, size: int) -> None:
        """Do nothing: this variant has no archive to shrink."""

    def _groups(self, whole: Population) -> Iterator[Subpopulation]:
        for ranks in (slice(0, SMALL), slice(SMALL, whole.size)):
            part = Population(whole.arena, whole.x[:, ranks], whole.values[:, ranks], whole.evaluations)
            yield Subpopulation(part, self.settings[:, ranks], self.tried[:, ranks], is_big=ranks.start > 0)


_Memory = NLSHADEMemory | MadDEMemory | _JDEMemory


@dataclass
class Selection:
    population: Population
    memories: list[_Memory]
    first_size: int
    choices: Tensor  # (runs,)
    history: Tensor  # (runs, VARIANTS, _OF_A_VARIANT): as of the start of this period
    start: Population
    """The population as it was at the start of this period."""
    playing: list[tuple[int, Tensor, Population, _Memory]]
    """Between ask and tell: each variant in use, with its runs and their part of the state."""


class RLDASPolicy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.actor, self.critic = (
            perceptron(FEATURES, 32, VARIANTS, zero_output=True),
            perceptron(FEATURES, 32, 1),
        )

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        return Decision(Categorical(self.actor(observations)), self.critic(observations).flatten(), memory)


@dataclass(frozen=True)
class RLDAS:
    """Chooses a variant of DE every 25 generations. The population shrinks from 17 a variable to 20."""

    def spaces(self, dim: int) -> tuple[Box, Discrete]:  # type: ignore[type-arg,unused-ignore]
        return Box(-_LIMIT, _LIMIT, (FEATURES,)), Discrete(VARIANTS)

    def period(self, dim: int) -> int:
        return _PERIOD

    def policy(self) -> RLDASPolicy:
        return RLDASPolicy()

    def start(self, arena: Arena) -> Selection:
        size = max(_LAST_SIZE, adaptive.first_size(arena, _SIZE_PER_DIM * arena.dim))
        population = Population.scatter(arena, size)
        settings = Subpopulation.of(population, is_big=True).settings
        memories: list[_Memory] = [NLSHADEMemory.empty(arena, size), MadDEMemory.empty(arena, size)]
        memories.append(_JDEMemory(settings, settings.clone()))
        choices = arena.full(0, arena.runs, dtype=torch.long)
        history = arena.full(0, arena.runs, VARIANTS, _OF_A_VARIANT)
        return Selection(population, memories, size, choices, history, Population(**vars(population)), [])

    def observe(self, state: Selection) -> Tensor:
        population = state.population
        heights = adaptive.relative(population.values - population.values[:, :1])
        distances = (population.x - population.x[:, :1]).norm(dim=2)
        spreads = population.x.std(1).clamp_(min=1e-15).log10_()
        height, distance = (
            column - column.mean(1, keepdim=True) for column in (heights, adaptive.relative(distances))
        )
        columns = [
            torch.full_like(heights[:, 0], 2 * adaptive.spent(population) - 1),
            spreads.mean(1) / 3,
            spreads.amax(1) - spreads.amin(1),
            torch.cosine_similarity(height, distance),  # the fitness-distance correlation
            distances[:, :SMALL].mean(1) / (distances.mean(1) + 1e-300),  # the dispersion of the best
            heights.mean(1),
            heights[:, population.size // 2],
        ]
        features = torch.cat([torch.stack(columns, 1), _history(state).flatten(1)], 1)
        return features.clamp_(-_LIMIT, _LIMIT).float()

    def steer(self, state: Selection, actions: Tensor) -> None:
        state.history, state.choices = _history(state), actions
        state.start = take(state.population, torch.arange(len(actions), device=actions.device))

    def ask(self, state: Selection) -> Tensor:
        if not state.population.evaluations:
            return state.population.x
        trials = torch.empty_like(state.population.x)
        for variant in state.choices.unique().tolist():
            rows = (state.choices == variant).nonzero().flatten()
            population, memory = take(state.population, rows), take(state.memories[variant], rows)
            trials[rows] = memory.trials(population)
            state.playing.append((variant, rows, population, memory))
        return trials

    def tell(self, state: Selection, points: Tensor, values: Tensor) -> None:
        whole = state.population
        if not whole.evaluations:
            whole.select(points, values)
        else:
            whole.evaluations += values.shape[1]
        while state.playing:
            variant, rows, population, memory = state.playing.pop()
            memory.select(population, points[rows], values[rows])
            put(whole, rows, population)
            put(state.memories[variant], rows, memory)
        whole.keep_best(shrunk(state.first_size, _LAST_SIZE, adaptive.spent(whole)))
        for memory in state.memories:
            memory.shrink(whole.size)


def _history(state: Selection) -> Tensor:
    """For each variant: whether it ran last, its share of the budget, and what its last period changed."""
    now, start, history = state.population, state.start, state.history
    if not start.evaluations:
        return history
    ran = torch.nn.functional.one_hot(state.choices, VARIANTS).double()
    gap, earlier_gap = ((p.values[:, p.size // 2] - p.values[:, 0]).clamp_(min=1e-300) for p in (now, start))
    radius = start.x.std(1).norm(dim=1).clamp_(min=1e-300)
    changes = [
        ((start.values[:, 0] - now.values[:, 0]) / earlier_gap).clamp_(max=1e9).log1p_(),
        (gap.log10() - earlier_gap.log10()).clamp_(-_LIMIT, _LIMIT),
        (now.x[:, 0] - start.x[:, 0]).norm(dim=1) / radius,
    ]
    share = history[..., 1] + ran * (now.evaluations - start.evaluations) / now.arena.budget
    latest = torch.where(ran[..., None] > 0, torch.stack(changes, 1)[:, None], history[..., 2:])
    return torch.cat([ran[..., None], share[..., None], latest], 2)
