"""The cost of the best path, for the `uav` suite."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from branchwork.metabbo.measures.protocol import Measure
from branchwork.metabbo.optimizers.protocol import pick
from branchwork.metabbo.outcomes import Floats


class PathCost(Measure):
    """The error is the cost itself. The score is the cost of an unobstructed straight line over it."""

    score_name, error_name = "cost ratio", "cost"

    def __init__(self, problems: Sequence[Any]) -> None:
        self._lower_bounds = np.array([problem.lower_bound for problem in problems])
        self._costs = np.full(len(problems), np.inf)
        self._best = np.zeros((len(problems), len(problems[0].bounds)))

    def add(self, points: Tensor, values: Tensor, /) -> None:
        lowest, place = values.min(1, keepdim=True)
        costs, best = lowest[:, 0].cpu().numpy(), pick(points, place)[:, 0].cpu().numpy()
        self._best = np.where((costs < self._costs)[:, None], best, self._best)
        self._costs = np.minimum(self._costs, costs)

    def scores(self) -> Floats:
        return np.asarray(self._lower_bounds / self._costs)

    def errors(self) -> Floats:
        return self._costs

    def solutions(self) -> Sequence[Floats]:
        """The best point."""
        return list(self._best)
