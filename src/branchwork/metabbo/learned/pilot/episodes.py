"""The problems of pilot's training and validation, and one search on one of them."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from branchwork.config.base import Frozen
from branchwork.metabbo.items import Function
from branchwork.metabbo.learned.pilot.search import Chooser, PilotSearch
from branchwork.metabbo.outcomes import Floats
from branchwork.metabbo.targets import TARGETS

_OFFSET = 100  # added to generated values, so that differences are lost to rounding as they are in practice


class PilotTask(Frozen):
    """A generated problem, or with `function` that instance of a BBOB function, and the budget for it."""

    instance: NonNegativeInt
    dim: int = Field(ge=1)
    budget: int = Field(ge=10)
    function: Function | None = None

    @model_validator(mode="after")
    def _check_bbob(self) -> Self:
        if self.function and not (2 <= self.dim <= 40 and 1 <= self.instance <= 100_000):
            raise ValueError("a BBOB function needs a dim from 2 to 40 and an instance from 1 to 100,000")
        return self


class PilotEpisode:
    """`error` gives the true distance from the optimal value, for points in the unit cube."""

    def __init__(self, task: PilotTask) -> None:
        from branchwork.metabbo.learned.pilot.generated import TRAITS, Generated

        self.task = task
        self.error: Callable[[Floats], Floats]
        self._observe: Callable[[Floats], Floats]
        self.generated: Generated | None = None
        if task.function:
            self.error = self._observe = _bbob_error(task.function, task.instance, task.dim)
            self.traits = np.zeros(TRAITS)
        else:
            problem = self.generated = Generated(task.instance, task.dim)
            self.error, self._observe, self.traits = problem.error, problem, problem.traits

    def play(self, choose: Chooser, seed: int) -> float:
        """The error of the best point. The search ends early once it has met the last target."""
        search = PilotSearch(choose, self.task.dim, self.task.budget, seed)
        portfolio = search.portfolio
        while (left := self.task.budget - portfolio.evaluations) > 0:
            values = self._observe(search.points) + _OFFSET
            values[left:] = math.inf
            search.tell(values)
            if portfolio.best - _OFFSET < TARGETS[-1] / 2:
                break
        return float(self.error(portfolio.best_x[None])[0])


def share_of_targets(error: float) -> float:
    return sum(error <= target for target in TARGETS) / len(TARGETS)


def _bbob_error(function: int, instance: int, dim: int) -> Callable[[Floats], Floats]:
    import torch

    from branchwork.metabbo.suites.lookup import bbob

    problem = bbob(function, instance, dim)
    optimum = problem.optimum
    return lambda points: np.asarray(problem(torch.from_numpy(10 * points - 5)).numpy() - optimum)
