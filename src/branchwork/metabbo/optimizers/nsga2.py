"""NSGA-II: a genetic algorithm that ranks by Pareto dominance, and within a rank by crowding distance.

Deb, Pratap, Agarwal and Meyarivan (2002), "A fast and elitist multiobjective genetic algorithm: NSGA-II".
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from branchwork.metabbo.compiled import compiled
from branchwork.metabbo.optimizers.genetic import crossed, mutated
from branchwork.metabbo.optimizers.protocol import Arena, pick
from branchwork.metabbo.outcomes import Floats


@dataclass
class Ranked:
    """A population, best first."""

    arena: Arena
    x: Tensor  # (runs, size, dim)
    values: Tensor  # (runs, size, objectives)


@dataclass(frozen=True)
class NSGA2:
    population: int = 100
    crossover_rate: float = 0.9
    eta_c: float = 15
    eta_m: float = 20
    multi_objective: ClassVar[bool] = True

    def start(self, arena: Arena) -> Ranked:
        return Ranked(
            arena, *(arena.full(0, arena.runs, 0, width) for width in (arena.dim, arena.objectives))
        )

    def ask(self, state: Ranked) -> Tensor:
        arena, shape = state.arena, (state.arena.runs, self.population)
        if not state.x.shape[1]:
            return arena.uniform(*shape, arena.dim)
        first, second = (pick(state.x, won) for won in arena.integers(self.population, 2, 2, *shape).amin(0))
        crosses = arena.uniform(*shape, 1) < self.crossover_rate
        children = crossed(arena, first, second, self.eta_c, 0.5 * crosses)
        return mutated(arena, children, self.eta_m)

    def tell(self, state: Ranked, points: Tensor, values: Tensor) -> None:
        x = torch.cat([state.x, points], 1)
        values = torch.cat([state.values, values.view(*points.shape[:2], -1)], 1)
        order = best_first(values)[:, : self.population]
        state.x, state.values = pick(x, order), pick(values, order)


def best_first(values: Tensor) -> Tensor:
    """The order of each run's values `(runs, n, objectives)`: by front, then by falling crowding distance."""
    columns = values.mT.contiguous().cpu().numpy()
    fronts, crowding = pareto_fronts(values), np.zeros(values.shape[:2])
    _add_crowding(columns, columns.argsort(2), fronts, crowding)
    return torch.as_tensor((fronts + 1 / (2 + crowding)).argsort(1), device=values.device)


def pareto_fronts(values: Tensor) -> NDArray[np.int32]:
    """Each point's front, from 0. A copy of a point counts as dominated by it, which keeps copies rare."""
    rows = values.cpu().numpy()
    order = rows.sum(2).argsort(1)  # a point can then be dominated only by those before it
    columns = np.ascontiguousarray(np.take_along_axis(rows, order[..., None], 1).swapaxes(1, 2))
    in_order, fronts = np.zeros((2, *order.shape), np.int32)
    _number_fronts(columns, in_order, np.empty(order.shape[1], np.int32))
    np.put_along_axis(fronts, order, in_order, 1)
    return np.asarray(fronts)


@compiled
def _number_fronts(columns: Floats, fronts: NDArray[np.int32], behind: NDArray[np.int32]) -> None:
    runs, objectives, count = columns.shape
    for run in range(runs):
        for i in range(1, count):
            for j in range(i):
                behind[j] = fronts[run, j] + 1
            for axis in range(objectives):
                own = columns[run, axis, i]
                for j in range(i):
                    behind[j] = behind[j] if columns[run, axis, j] <= own else 0
            front = 0
            for j in range(i):
                front = max(front, behind[j])
            fronts[run, i] = front


@compiled
def _add_crowding(columns: Floats, orders: NDArray[np.int64], fronts: NDArray[np.int32], out: Floats) -> None:
    runs, objectives, count = columns.shape
    first, last, before = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
    for run in range(runs):
        for axis in range(objectives):
            column, front_of = columns[run, axis], fronts[run]
            for front in range(count):
                last[front] = -1
            for i in orders[run, axis]:  # links each point to the one before it in its front
                before[i], last[front_of[i]] = last[front_of[i]], i
                if before[i] < 0:
                    first[front_of[i]] = i
            for i in range(count):
                lowest, highest = first[front_of[i]], last[front_of[i]]
                if i == lowest or i == highest:  # noqa: SIM109
                    out[run, i] = np.inf
                if i != lowest:
                    gap = (column[i] - column[before[i]]) / max(column[highest] - column[lowest], 1e-300)
                    out[run, i] += gap
                    out[run, before[i]] += gap
