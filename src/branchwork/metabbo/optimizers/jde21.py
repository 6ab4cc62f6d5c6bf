"""jDE21: self-adaptive differential evolution with a big population to explore and a small one to refine.

Brest, Sepesy Maučec and Bošković (2021), "Self-adaptive differential evolution algorithm with population
size reduction for single objective bound-constrained optimization: algorithm j21".
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.de import Population
from branchwork.metabbo.optimizers.protocol import Arena, pick

SMALL = 10
_TAU, _F_SPAN, _ALIKE_SHARE, _ALIKE = 0.1, 1.1, 0.25, 1e-12
_BIG_RANGES, _SMALL_RANGES = ((0.1, 0.0), (_F_SPAN, 1.1)), ((0.17, 0.1), (_F_SPAN, 0.8))


@dataclass
class Subpopulation:
    """Individuals that each carry their own F and CR, and hand them on to a trial that succeeds."""

    population: Population
    settings: Tensor  # (runs, size, 2)
    tried: Tensor
    is_big: bool

    @classmethod
    def of(cls, population: Population, *, is_big: bool) -> "Subpopulation":
        settings = population.arena.tensor([0.5, 0.9]).repeat(*population.values.shape, 1)
        return cls(population, settings, settings, is_big)

    def trials(self, visitors: Tensor) -> Tensor:
        """Trial points by rand/1/bin. The difference may also use `visitors`, `(runs, any, dim)`."""
        population, arena = self.population, self.population.arena
        lowest, span = arena.tensor(_BIG_RANGES if self.is_big else _SMALL_RANGES)
        chance, fresh = arena.uniform(2, *self.settings.shape)
        self.tried = torch.where(chance < _TAU, lowest + span * fresh, self.settings)
        donors = torch.cat([population.x, visitors], 1)
        base, plus, minus = (
            pick(donors, r) for r in population.partners(population.size, *[donors.shape[1]] * 2)
        )
        return population.cross(base.addcmul_(self.tried[..., :1], plus - minus), self.tried[..., 1:])

    def select(self, trials: Tensor, values: Tensor) -> None:
        """In the big group a trial competes with its nearest individual (crowding), else with its parent."""
        population, tried = self.population, self.tried
        if self.is_big and population.evaluations:
            centre = population.x[:, :1]  # keeps the distances of a converged population from rounding to 0
            rivals = torch.cdist(trials - centre, population.x - centre).min(2).indices
            lowest = torch.full_like(values, math.inf).scatter_reduce_(1, rivals, values, "amin")
            index = torch.arange(population.size, device=values.device).where(
                values == lowest.gather(1, rivals), 0
            )
            best = torch.zeros_like(rivals).scatter_reduce_(1, rivals, index, "amax")
            trials, values, tried = pick(trials, best), lowest, pick(tried, best)
        self.settings = torch.where((values <= population.values)[..., None], tried, self.settings)
        population.select(trials, values)

    def is_converged(self) -> Tensor:
        values = self.population.values
        alike = (values - values.amin(1, keepdim=True) < _ALIKE).sum(1)
        return alike > max(2, _ALIKE_SHARE * values.shape[1])


@dataclass
class Groups:
    big: Subpopulation
    small: Subpopulation
    gained_at: Tensor  # (runs,): when the big group's best last improved
    restarting: Tensor  # (runs, size): the trials now out that are random points, and replace their parents
    small_turns: int = 0

    @property
    def evaluations(self) -> int:
        return self.big.population.evaluations + self.small.population.evaluations


@dataclass(frozen=True)
class JDE21:
    """The two populations get equal shares of the budget. The big one is halved after each quarter."""

    big: int = 160

    def start(self, arena: Arena) -> Groups:
        big = Subpopulation.of(Population.scatter(arena, self.big), is_big=True)
        small = Subpopulation.of(Population.scatter(arena, SMALL), is_big=False)
        return Groups(big, small, arena.full(0, arena.runs), arena.full(False, 0, dtype=torch.bool))

    def ask(self, state: Groups) -> Tensor:
        group = state.small if state.small_turns else state.big
        population, arena = group.population, group.population.arena
        if not population.evaluations:
            return population.x
        restarting = group.is_converged()[:, None].repeat(1, population.size)
        if group.is_big:
            restarting |= (state.evaluations - state.gained_at > arena.budget / 10)[:, None]
        else:
            restarting.scatter_(1, population.values.argmin(1, keepdim=True), False)
        visitors = 1 + 3 * state.evaluations // arena.budget if group.is_big else 0
        trials, state.restarting = group.trials(state.small.population.x[:, :visitors]), restarting
        if restarting.any():
            trials[restarting] = arena.uniform(int(restarting.sum()), arena.dim)
        return trials

    def tell(self, state: Groups, points: Tensor, values: Tensor) -> None:
        group = state.small if state.small_turns else state.big
        population = group.population
        if population.evaluations:
            population.x = torch.where(state.restarting[..., None], points, population.x)
            population.values = population.values.masked_fill(state.restarting, math.inf)
        before = population.values.amin(1)
        group.select(points, values)
        if group.is_big:
            state.gained_at.masked_fill_(population.values.amin(1) < before, state.evaluations)
            self._halve(group, 4 * state.evaluations // population.arena.budget)
            state.small_turns = max(1, population.size // SMALL)
            _hand_over_best(population, state.small.population)
        else:
            state.small_turns -= 1

    def _halve(self, big: Subpopulation, quarters: int) -> None:
        size = max(SMALL, self.big >> quarters)
        if size < big.population.size:
            big.settings = pick(big.settings, big.population.values.argsort(dim=1, stable=True)[:, :size])
            big.population.keep_best(size)


def _hand_over_best(big: Population, small: Population) -> None:
    """Where the big population holds the best point of all, it replaces the small one's worst."""
    if small.evaluations:
        lowest, place = big.values.min(1, keepdim=True)
        worst = torch.nn.functional.one_hot(small.values.argmax(1), small.size).bool()
        replaced = worst & (lowest < small.values.amin(1, keepdim=True))
        small.x = torch.where(replaced[..., None], pick(big.x, place), small.x)
        small.values = torch.where(replaced, lowest, small.values)
