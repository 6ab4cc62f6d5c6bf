"""MOEA/D: each individual solves one scalar subproblem, and shares its children with its neighbours.

Zhang and Li (2007), "MOEA/D: a multiobjective evolutionary algorithm based on decomposition". The paper
evaluates one child at a time; here ten subproblems breed together.
"""

import math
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
from branchwork.metabbo.suites.fronts import simplex_points

_HIGHEST = 1e100  # its square is still finite


@dataclass
class Subproblems:
    arena: Arena
    weights: Tensor  # (runs, size, objectives)
    neighbours: Tensor  # (runs, size, most neighbours): nearest first, so each starts with itself
    x: Tensor  # (runs, size, dim)
    values: Tensor  # (runs, size, objectives)
    ideal: Tensor  # (runs, 1, objectives)
    waiting: Tensor  # (runs, any): the subproblems yet to breed in this generation
    evaluations: int = 0

    @classmethod
    def scatter(cls, arena: Arena, most: int, neighbours: int) -> "Subproblems":
        weights = simplex_points(arena.objectives, most).to(arena.device)[None]
        runs, size = arena.runs, weights.shape[1]
        near = nearest(weights, neighbours).repeat(runs, 1, 1)
        x, values = arena.uniform(runs, size, arena.dim), arena.full(math.inf, runs, size, arena.objectives)
        return cls(arena, weights.repeat(runs, 1, 1), near, x, values, values[:, :1], near[:, :0, 0])

    @property
    def size(self) -> int:
        return self.x.shape[1]

    def mates(self, breeding: Tensor, count: int, reach: int | Tensor, local: float) -> list[Tensor]:
        """For each breeding subproblem `count` parents from its `reach` nearest, or now and then from all."""
        arena, shape = self.arena, breeding.shape
        near = pick(self.neighbours, breeding).gather(2, arena.integers(reach, *shape, count))
        chosen = near.where(arena.uniform(*shape, 1) < local, arena.integers(self.size, *shape, count))
        return [pick(self.x, column) for column in chosen.unbind(2)]

    def adopt(self, children: Tensor, values: Tensor, offered_to: Tensor, theta: float, most: int) -> None:
        """Each child in turn replaces up to `most` of the solutions it is offered to, where it is better.

        `offered_to` is `(runs, children, any)`, where -1 stands for none. With `theta` above 0, better is
        judged by boundary intersection with that penalty, and otherwise by Tchebycheff's measure.
        """
        values = values.view(*children.shape[:2], -1).clamp(-_HIGHEST, _HIGHEST)
        self.ideal = torch.minimum(self.ideal, values.amin(1, keepdim=True))
        if self.evaluations:
            held, new = ((both - self.ideal).cpu().numpy() for both in (self.values, values))
            kept = _replaced(held, new, self.weights.cpu().numpy(), offered_to.cpu().numpy(), theta, most)
            rows = torch.as_tensor(kept, device=values.device)
            self.x = pick(torch.cat([self.x, children], 1), rows)
            self.values = pick(torch.cat([self.values, values], 1), rows)
        else:
            self.values = values
        self.evaluations += values.shape[1]


def nearest(weights: Tensor, count: int) -> Tensor:
    """For weights `(runs, size, objectives)`, each one's nearest. Ties go to those with the nearest index."""
    index = torch.arange(weights.shape[1], device=weights.device)
    distances = torch.cdist(weights, weights) + 1e-7 * (index - index[:, None]).abs()
    return distances.topk(min(count, len(index)), largest=False).indices


@compiled
def _scalar(offset: Floats, weight: Floats, theta: float) -> float:
    largest = along = squares = length = 0.0
    for axis in range(len(offset)):
        largest = max(largest, offset[axis] / max(weight[axis], 1e-6))
        along += offset[axis] * weight[axis]
        squares += offset[axis] ** 2
        length += weight[axis] ** 2
    along /= math.sqrt(length)
    return along + theta * math.sqrt(max(0.0, squares - along**2)) if theta else largest


@compiled
def _replaced(
    held: Floats, new: Floats, weights: Floats, offered_to: NDArray[np.int64], theta: float, most: int
) -> NDArray[np.int64]:
    """For each subproblem the solution that it ends with: its own index, or `size` plus a child's."""
    runs, size, _ = held.shape
    kept, scores = np.empty((runs, size), np.int64), np.empty(size)
    for run in range(runs):
        for j in range(size):
            kept[run, j], scores[j] = j, _scalar(held[run, j], weights[run, j], theta)
        for child in range(new.shape[1]):
            left = most
            for j in offered_to[run, child]:
                score = _scalar(new[run, child], weights[run, j], theta) if j >= 0 and left else np.inf
                if score < scores[j]:
                    kept[run, j], scores[j], left = size + child, score, left - 1
    return kept


@dataclass(frozen=True)
class MOEAD:
    """Tchebycheff's subproblems for two objectives, and boundary intersection for more."""

    population: int = 100
    """An upper limit: the weight vectors are the largest evenly spaced lattice that is no larger."""
    neighbours: int = 20
    local: float = 0.9
    eta: float = 20
    together: int = 10
    multi_objective: ClassVar[bool] = True

    def start(self, arena: Arena) -> Subproblems:
        return Subproblems.scatter(arena, self.population, self.neighbours)

    def ask(self, state: Subproblems) -> Tensor:
        arena = state.arena
        if not state.evaluations:
            return state.x
        if not state.waiting.numel():
            state.waiting = arena.uniform(arena.runs, state.size).argsort(1)
        parents = state.mates(state.waiting[:, : self.together], 2, state.neighbours.shape[2], self.local)
        return mutated(arena, crossed(arena, parents[0], parents[1], self.eta), self.eta)

    def tell(self, state: Subproblems, points: Tensor, values: Tensor) -> None:
        bred, state.waiting = state.waiting[:, : self.together], state.waiting[:, self.together :]
        theta = 5.0 if state.arena.objectives > 2 else 0.0
        state.adopt(points, values, pick(state.neighbours, bred), theta, most=state.size)
