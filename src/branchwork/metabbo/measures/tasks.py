"""Each task's error, for multitask problems."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from branchwork.metabbo.measures.protocol import Measure
from branchwork.metabbo.outcomes import Floats

_TARGETS = 10 ** (np.arange(30, -41, -1) / 5)  # COCO's, continued up to 1e6: these errors start far higher


class TaskErrors(Measure):
    """The score is the share of 71 targets from 1e6 to 1e-8, over all tasks. `add` gets a row a task."""

    score_name, error_name = "task targets", "mean error of the tasks"

    def __init__(self, problems: Sequence[Any]) -> None:
        self._optima = np.array([[task.optimum or 0 for task in problem.tasks] for problem in problems])
        self._errors = np.full(self._optima.shape, np.inf)

    def add(self, points: Tensor, values: Tensor, /) -> None:
        lowest = values.amin(1).cpu().numpy().reshape(self._optima.shape)
        self._errors = np.minimum(self._errors, lowest - self._optima)

    def scores(self) -> Floats:
        return np.asarray((self._errors[..., None] <= _TARGETS).mean((1, 2)))

    def errors(self) -> Floats:
        return np.asarray(self._errors.mean(1))

    def details(self) -> dict[str, Floats]:
        return {f"task_{task}": errors for task, errors in enumerate(self._errors.T, 1)}

    def solutions(self) -> Sequence[Floats]:
        """Each task's error."""
        return list(self._errors)
