"""What `gp` has learnt: a Gaussian process for the score and each metric, and a forest for failures.

Where children inherit, scores rise with depth whatever the params. So, as in PB2 (Parker-Holder et al. 2020),
the target is the gain over the parent, with the parent's score and depth as context.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from branchwork.agents.goals import Goals
from branchwork.agents.gp.encoding import Encoding
from branchwork.agents.gp.forest import Forest
from branchwork.agents.gp.process import GaussianProcess, fit_by_lbfgs
from branchwork.agents.protocol import Document, Observation, Parent, Pending
from branchwork.agents.scaling import Array, around_limit, bounded, with_cut_tail, with_log_tail
from branchwork.config.campaign import SIGN
from branchwork.config.space import Params, Space


class Limit(NamedTuple):
    """One end of a constraint, which is kept where the process is at most `level`."""

    process: GaussianProcess
    level: float


class Belief:
    """The models of the score, of each objective and constraint, and of where experiments fail."""

    def __init__(self, space: Space, goals: Goals, told: Sequence[Observation], seed: int) -> None:
        """Fit the models to `told`, which holds at least one score. `seed` is for the forest."""
        self._goals = goals = goals.measured_in(told)
        self.encoding = Encoding(space, [o.context.parent for o in told if o.context.parent])
        self.successes = [o for o in told if o.y is not None]
        self.failures = [Pending(x=o.x, parent=o.context.parent) for o in told if o.y is None]
        features = self.features([Pending(x=o.x, parent=o.context.parent) for o in told])
        scored = features[[o.y is not None for o in told]]
        self.scores = _fitted(scored, _targets(self.successes, goals))
        self.objectives: list[GaussianProcess] = []
        for name, goal in goals.objectives.items():
            rows, values = self._reported(name)
            self.objectives.append(_fitted(scored[rows], with_cut_tail(SIGN[goal] * bounded(values))))
        self.limits: list[Limit] = []
        for name, constraint in goals.constraints.items():
            rows, values = self._reported(name)
            for excess in bounded([constraint.excess(value) for value in values]).T:
                targets, level = around_limit(excess)
                self.limits.append(Limit(_fitted(scored[rows], targets), level))
        succeeded = np.array([not goals.has_failed(o) for o in told])
        self._outcomes = Forest(features, succeeded, seed) if len(set(succeeded)) == 2 else None

    def features(self, points: Sequence[Pending]) -> Array:
        """A row for each point, with its own parent."""
        positions = self.encoding.positions([point.x for point in points])
        return self.encoding.features(positions, [point.parent for point in points])

    def favourite(self, parent: Parent | None) -> Params | None:
        """The feasible tried values that the model rates best. With noise, they need not have scored best."""
        points = [o.x for o in self.successes if self._goals.is_feasible(o) and not o.context.outside]
        if not points:
            return None
        expected, _ = self.scores.predict(self.encoding.features(self.encoding.positions(points), [parent]))
        return points[int(expected.argmax())]

    def chance_of_success(self, features: Array) -> Array:
        """The share of the forest's vote that is for success. It is 1 if there is no forest."""
        if self._outcomes is None:
            return np.ones(len(features))
        return self._outcomes.predict(features)

    def state(self) -> Document:
        """The fields `lengthscale` and `noise` of the agent's documents.

        A lengthscale is in units of its parameter's range: the shorter, the more the parameter matters.
        """
        fit = self.scores.hyperparameters
        lengthscales: dict[str, float] = {}
        for name, length in zip(self.encoding.owners, fit.lengthscales.tolist(), strict=False):
            lengthscales[name] = min(length, lengthscales.get(name, length))
        return {"lengthscale": lengthscales, "noise": math.sqrt(fit.noise)}

    def _reported(self, metric: str) -> tuple[list[int], list[float]]:
        """Which of the successes have this metric, and their values."""
        rows = [row for row, o in enumerate(self.successes) if metric in o.context.metrics]
        return rows, [self.successes[row].context.metrics[metric] for row in rows]


def _fitted(features: Array, targets: Array) -> GaussianProcess:
    return GaussianProcess(features, targets, fit_by_lbfgs(features, targets))


def _targets(successes: Sequence[Observation], goals: Goals) -> Array:
    """Roots' scores and children's gains differ in scale, so each group is standardised by itself."""
    scaled = with_cut_tail if goals.objectives else with_log_tail
    targets = bounded([observation.gain(goals.sign) for observation in successes])
    is_root = np.array([observation.context.parent is None for observation in successes])
    for group in (is_root, ~is_root):
        if group.any():
            targets[group] = scaled(targets[group])
    return targets
