"""Hypervolume and inverted generational distance (IGD), for problems with several objectives."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import moocore
import numpy as np
from scipy.stats import norm, qmc
from torch import Tensor

from branchwork.errors import UserError
from branchwork.metabbo.compiled import compiled
from branchwork.metabbo.measures.protocol import Measure
from branchwork.metabbo.outcomes import Floats

REFERENCE = 1.1
_MOST_EXACT = 3
_DIRECTIONS = 4096
_SHOWN = 200


class Hypervolume(Measure):
    """Both indicators are of all the points that a run has evaluated, so any optimizer can be measured.

    For the hypervolume each objective is scaled so that the true front spans 0 to 1, and the result is a
    share of the box up to 1.1. It is exact for two or three objectives. For more it is estimated along fixed
    directions (Deng and Zhang, 2019). The error is the IGD, in the objectives' own units.
    """

    score_name, error_name = "hypervolume", "IGD"

    def __init__(self, problems: Sequence[Any]) -> None:
        if not all(hasattr(problem, "front") for problem in problems):
            raise UserError("a problem with several objectives needs `front`, points of its Pareto front")
        self._runs = [_Run(np.asarray(problem.front, float)) for problem in problems]

    def add(self, points: Tensor, values: Tensor, /) -> None:
        for run, told in zip(self._runs, values.cpu().contiguous().numpy(), strict=True):
            run.add(told)

    def scores(self) -> Floats:
        return np.array([run.hypervolume() for run in self._runs])

    def errors(self) -> Floats:
        return np.array([np.sqrt(run.squared_distances).mean() for run in self._runs])

    def solutions(self) -> Sequence[Floats]:
        """The values of up to 200 points that no other dominates."""
        return [run.archive[:: math.ceil(len(run.archive) / _SHOWN)] for run in self._runs]


class _Run:
    def __init__(self, front: Floats) -> None:
        self._objectives, self._front = front.shape[1], np.ascontiguousarray(front.T)
        self._ideal, self._span = front.min(0), np.ptp(front, axis=0).clip(min=1e-12)
        self._exact = self._objectives <= _MOST_EXACT
        self._reach = np.zeros(0 if self._exact else _DIRECTIONS)
        self.squared_distances = np.full(len(front), np.inf)
        self.archive: Floats = np.empty((0, self._objectives))

    def add(self, values: Floats) -> None:
        _approach(self._front, values, self.squared_distances)
        if self._exact:
            self.archive = moocore.filter_dominated(np.concatenate([self.archive, values]))
        else:  # nearly all points would stay, so only the latest are kept, to be shown
            self.archive = moocore.filter_dominated(np.concatenate([self.archive, values])[-2 * _SHOWN :])
            room = REFERENCE - self._scaled(values)
            _extend(_inverse_directions(self._objectives), room[(room > 0).all(1)], self._reach)

    def hypervolume(self) -> float:
        m = self._objectives
        if self._exact:
            volume = moocore.hypervolume(self._scaled(self.archive), ref=[REFERENCE] * m)
        else:
            ball = math.pi ** (m / 2) / math.gamma(m / 2 + 1)
            volume = ball / 2**m * np.mean(self._reach**m)
        return min(1.0, float(volume / REFERENCE**m))

    def _scaled(self, values: Floats) -> Floats:
        return np.asarray((values - self._ideal) / self._span)


@cache
def _inverse_directions(objectives: int) -> Floats:
    """`(objectives, directions)`: 1 over the coordinates of evenly spread positive unit vectors."""
    sequence = qmc.Sobol(objectives, seed=np.random.default_rng(0))  # SciPy has `rng` only from 1.15 on
    spread = norm.ppf(0.5 + sequence.random(_DIRECTIONS) / 2)
    return np.ascontiguousarray((np.linalg.norm(spread, axis=1, keepdims=True) / spread).T)


@compiled
def _approach(front: Floats, values: Floats, least: Floats) -> None:
    """Lowers each front point's least squared distance to any of the values."""
    squares = np.empty(len(least))
    for i in range(len(values)):
        squares[:] = 0
        for axis in range(len(front)):
            value = values[i, axis]
            for j in range(len(least)):
                squares[j] += (front[axis, j] - value) ** 2
        for j in range(len(least)):
            least[j] = squares[j] if squares[j] < least[j] else least[j]


@compiled
def _extend(inverses: Floats, room: Floats, reach: Floats) -> None:
    """Raises how far the dominated region reaches from the reference point along each direction."""
    lengths = np.empty(len(reach))
    for i in range(len(room)):
        lengths[:] = np.inf
        for axis in range(len(inverses)):
            side = room[i, axis]
            for j in range(len(reach)):
                length = side * inverses[axis, j]
                lengths[j] = length if length < lengths[j] else lengths[j]
        for j in range(len(reach)):
            reach[j] = lengths[j] if lengths[j] > reach[j] else reach[j]
