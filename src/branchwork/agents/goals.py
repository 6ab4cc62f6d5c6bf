"""What makes one observation better than another: its score, the constraints and further objectives."""

from bisect import insort
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from branchwork.agents.protocol import Observation
from branchwork.config.campaign import SIGN, Goal
from branchwork.config.constraints import Constraint, broken


@dataclass(frozen=True)
class Goals:
    """The direction of the score, and the campaign's constraints and objectives."""

    sign: float
    """1 to maximize and -1 to minimize, so that a higher `sign * score` is always better."""
    constraints: Mapping[str, Constraint]
    objectives: Mapping[str, Goal]

    def is_feasible(self, observation: Observation) -> bool:
        """Whether it ran to its end and kept every constraint."""
        context = observation.context
        return not (observation.y is None or context.stopped or broken(self.constraints, context.metrics))

    def measured_in(self, told: Sequence[Observation]) -> "Goals":
        """These goals without the metrics that no success in `told` has reported."""
        seen = {name for o in told if o.y is not None for name in o.context.metrics}
        return Goals(
            self.sign,
            {name: limits for name, limits in self.constraints.items() if name in seen},
            {name: goal for name, goal in self.objectives.items() if name in seen},
        )

    def has_failed(self, observation: Observation) -> bool:
        """Whether it was not stopped, and yet lacks a score or a metric that is needed."""
        reported = observation.context.metrics.keys() >= {*self.constraints, *self.objectives}
        return not observation.context.stopped and (observation.y is None or not reported)

    def merits(self, told: Sequence[Observation]) -> NDArray[np.float64]:
        """A row for each: its gain, then each objective. Higher is better, and a missing one is -inf."""
        rows = [
            [o.gain(self.sign)]
            + [
                SIGN[goal] * o.context.metrics[name] if name in o.context.metrics else -np.inf
                for name, goal in self.objectives.items()
            ]
            for o in told
        ]
        return np.array(rows).reshape(len(told), 1 + len(self.objectives))

    def rank(self, observation: Observation) -> tuple[bool, float]:
        """A key that sorts as `best` does, where there are no further objectives."""
        return not self.is_feasible(observation), -observation.gain(self.sign)

    def best(self, told: Sequence[Observation], count: int) -> list[Observation]:
        """The `count` best observations, best first.

        Feasible ones come first. Then the order is by how few feasible ones are better in every objective,
        and then by gain.
        """
        merits, feasible = self.merits(told), np.array([self.is_feasible(o) for o in told], dtype=bool)
        beaten_by = (merits[feasible][None] > merits[:, None]).all(axis=2).sum(axis=1)
        order = np.lexsort((-merits[:, 0], beaten_by, ~feasible))
        return [told[index] for index in order[:count]]


class Shortlist:
    """The newest observations and the best before them, so that a model's cost stops growing."""

    def __init__(self, goals: Goals, *, best: int, newest: int) -> None:
        self._goals, self._best, self._most_new = goals, best, newest
        self._older: list[Observation] = []
        self._is_sorted = False
        self._newest: deque[Observation] = deque()

    def add(self, observation: Observation) -> None:
        """Take the newest observation."""
        self._newest.append(observation)
        if len(self._newest) <= self._most_new:
            return
        older, goals = self._newest.popleft(), self._goals
        if goals.objectives:  # a rank depends on all the others, so it is found for many at once
            self._older.append(older)
            if len(self._older) > 2 * self._best:
                self._older = goals.best(self._older, self._best)
        elif len(self._older) < self._best:
            self._older.append(older)
        else:
            if not self._is_sorted:
                self._older, self._is_sorted = sorted(self._older, key=goals.rank), True
            if goals.rank(older) < goals.rank(self._older[-1]):
                insort(self._older, older, key=goals.rank)
                self._older.pop()

    def observations(self) -> list[Observation]:
        """At most `best` older observations, and then the `newest` in the order in which they were added."""
        older = self._goals.best(self._older, self._best) if len(self._older) > self._best else self._older
        return [*older, *self._newest]
