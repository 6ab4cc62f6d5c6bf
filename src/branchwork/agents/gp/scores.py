"""The default agent's model of the scores."""

import numpy as np

from branchwork.agents.gp.encoding import Encoding
from branchwork.agents.gp.normal import expected_excess
from branchwork.agents.gp.process import GaussianProcess, Hyperparameters, fit_by_rprop
from branchwork.agents.scaling import Array
from branchwork.agents.transfer import EarlierModels


class ScoreModel:
    """A Gaussian process, plus a weighted sum of the earlier campaigns' predictions if there are any."""

    def __init__(
        self,
        encoding: Encoding,
        earlier: EarlierModels | None,
        known: Array,
        targets: Array,
        fit: Hyperparameters | None = None,
    ) -> None:
        """There is one of `targets` for each `known` position. Without a `fit`, one is made."""
        self._encoding, self._earlier = encoding, earlier
        self._centre = earlier.predictions(known).mean(axis=1, keepdims=True) if earlier else np.zeros(0)
        self._means, features = self._inputs(known)
        rest, linear = targets - self._means, features.shape[1] - len(encoding.owners)
        self.fit = fit or fit_by_rprop(features, rest, linear)
        self._process = GaussianProcess(features, rest, self.fit)

    @property
    def coefficients(self) -> Array:
        """Those of the earlier campaigns' terms."""
        return self._process.coefficients

    def believe(self, in_flight: Array) -> None:
        """Go on as if these positions had scored as expected."""
        means, features = self._inputs(in_flight)
        self._means, self._process = np.append(self._means, means), self._process.believing(features)

    def expected_improvement(self, positions: Array) -> Array:
        """The expected gain over the best mean at a known point."""
        means, features = self._inputs(positions)
        rest, deviation = self._process.predict(features)
        best = (self._means + self._process.fitted).max()
        return deviation * expected_excess((means + rest - best) / deviation)

    def _inputs(self, positions: Array) -> tuple[Array, Array]:
        """The prior means and the features."""
        features = self._encoding.features(positions, [None])
        if not self._earlier:
            return np.zeros(len(positions)), features
        means, terms = self._earlier.terms(positions, self._centre)
        return means, np.hstack([features, terms])
