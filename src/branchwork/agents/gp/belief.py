"""What `gp` has learnt: a Gaussian process for the scores, and a forest for where experiments fail.

Where children inherit, scores rise with depth whatever the params. So, as in PB2 (Parker-Holder et al. 2020),
the target is the gain over the parent, with the parent's score and depth as context.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from branchwork.agents.gp.encoding import Array, Encoding
from branchwork.agents.gp.process import Process
from branchwork.agents.protocol import Document, Observation, Parent, Pending
from branchwork.config.space import Params, Space

TREES = 32
MOST = 400
"""Observations in a fit, whose cost is cubic: beyond this, the best and the newest."""


class Belief:
    def __init__(self, space: Space, sign: float, told: Sequence[Observation], seed: int) -> None:
        """`told` holds a success. `sign` makes higher better."""
        self.known = len(told)
        told = _most_telling(told, sign)
        self.encoding = Encoding(space, [o.context.parent for o in told if o.context.parent])
        self.successes = [o for o in told if o.y is not None]
        self.failures = [Pending(x=o.x, parent=o.context.parent) for o in told if o.y is None]
        features = self.features([Pending(x=o.x, parent=o.context.parent) for o in told])
        succeeded = np.array([o.y is not None for o in told])
        self.scores = Process(features[succeeded], _targets(self.successes, sign)).fit()
        self._outcomes = _classifier(features, succeeded, seed) if self.failures else None

    def features(self, points: Sequence[Pending]) -> Array:
        positions = self.encoding.positions([point.x for point in points])
        return self.encoding.features(positions, [point.parent for point in points])

    def expected(self, points: Sequence[Params], parent: Parent | None) -> Array:
        return self.scores.predict(self.encoding.features(self.encoding.positions(points), [parent]))[0]

    def favourite(self, parent: Parent | None) -> Params:
        """The tried values that the model thinks most of. With noise, these need not have scored best."""
        points = [observation.x for observation in self.successes]
        return points[int(self.expected(points, parent).argmax())]

    def chance_of_success(self, features: Array) -> Array:
        if self._outcomes is None:
            return np.ones(len(features))
        return np.asarray(self._outcomes.predict_proba(features)[:, 1])

    def state(self) -> Document:
        """A lengthscale is in units of its parameter's range: the shorter, the more the parameter matters."""
        lengthscales: dict[str, float] = {}
        for name, length in zip(self.encoding.owners, self.scores.lengthscales.tolist(), strict=False):
            lengthscales[name] = min(length, lengthscales.get(name, length))
        return {"lengthscale": lengthscales, "noise": self.scores.noise}


def _classifier(features: Array, succeeded: NDArray[np.bool_], seed: int) -> Any:
    """Failure has sharp edges, which a Gaussian process fits badly.

    These trees cut at random, so their vote falls evenly from the last success to the first failure.
    """
    from sklearn.ensemble import ExtraTreesClassifier  # slow to load

    return ExtraTreesClassifier(TREES, max_features=None, random_state=seed).fit(features, succeeded)


def _most_telling(told: Sequence[Observation], sign: float) -> Sequence[Observation]:
    if len(told) <= MOST:
        return told
    older, newest = told[: -MOST // 2], told[-MOST // 2 :]
    return [*sorted(older, key=lambda o: -o.gain(sign))[: MOST // 2], *newest]


def _targets(successes: Sequence[Observation], sign: float) -> Array:
    """Roots' scores and children's gains differ in scale, so each group is standardised by itself."""
    targets = np.clip([observation.gain(sign) for observation in successes], -1e300, 1e300)
    is_root = np.array([observation.context.parent is None for observation in successes])
    for group in (is_root, ~is_root):
        if group.any():
            targets[group] = _standardised(targets[group])
    return targets


def _standardised(values: Array) -> Array:
    """The bad tail is put on a log scale and cut off, so that a diverged run cannot flatten the rest."""
    values = values - np.median(values)
    if not values.any():
        return values
    scale = values.max() or np.abs(values[values != 0]).min()
    tail = np.log(scale) - np.log(scale + np.abs(values))
    values = np.where(values < 0, tail, np.maximum(values, 0) / scale)
    values = np.maximum(values, np.quantile(values, 0.25, method="higher") - 4)
    return np.asarray((values - values.mean()) / values.std())
