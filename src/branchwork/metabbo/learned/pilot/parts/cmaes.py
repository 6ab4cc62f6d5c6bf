"""Active CMA-ES, in the symbols of Hansen's tutorial (2016).

The covariance is kept as A Aᵀ and A is updated directly (Beyer and Sendhoff 2017), so nothing is decomposed
and another optimizer's estimate can be taken over as it is.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from branchwork.metabbo.learned.pilot.parts.protocol import Iteration
from branchwork.metabbo.learned.pilot.parts.surrogate import Surrogate
from branchwork.metabbo.outcomes import Floats

_DIAGONAL_ABOVE = 40  # variables; from there on each axis's scale is also learned at a faster rate
_LEAST_INTEGER_DEVIATION = 0.2  # in whole numbers


def default_population(dim: int) -> int:
    return 4 + int(3 * math.log(dim))


class _Rates(NamedTuple):
    weights: Floats
    mu: int
    mu_eff: float
    c_sigma: float
    d_sigma: float
    c_c: float
    c_1: float
    c_mu: float
    chi: float


@lru_cache(maxsize=256)
def _rates(n: int, size: int) -> _Rates:
    raw, mu = math.log((size + 1) / 2) - np.log(np.arange(1, size + 1)), size // 2
    good, bad = raw[:mu] / raw[:mu].sum(), raw[mu:] / -raw[mu:].sum()
    mu_eff, mu_eff_bad = 1 / float(good @ good), 1 / float(bad @ bad)
    c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)
    c_mu = min(1 - c_1, 2 * (mu_eff - 1.75 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff))
    bad *= min(1 + c_1 / c_mu, 1 + 2 * mu_eff_bad / (mu_eff + 2), (1 - c_1 - c_mu) / (n * c_mu))
    c_sigma = (mu_eff + 2) / (n + mu_eff + 3)
    d_sigma = 1 + 2 * max(0, math.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma
    c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
    chi = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n))
    return _Rates(np.concatenate([good, bad]), mu, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu, chi)


class CMAPart:
    def __init__(
        self,
        rng: np.random.Generator,
        mean: Floats,
        step: float,
        size: int,
        *,
        shape: Floats | None = None,
        surrogate: bool = False,
        grain: Floats | None = None,
    ) -> None:
        """`size` points a generation. `grain` is the width of one whole number for each integer variable."""
        n = len(mean)
        self.finished, self.step, self.spread, self.fit = False, step, 0.0, 0.0
        self.shape = np.eye(n) if shape is None else shape * (math.sqrt(n) / np.linalg.norm(shape))
        self._rng, self._mean, self._sigma, self._grain = rng, mean.copy(), step, grain
        self._size, self._rates = size, _rates(n, size)
        self._p_sigma, self._p_c = np.zeros(n), np.zeros(n)
        self._surrogate = Surrogate(n, size) if surrogate else None
        self._flat_generations = 0

    def iterate(self) -> Iteration:
        z = self._rng.standard_normal((self._size, len(self._mean)))
        y = z @ self.shape.T
        wanted = self._mean + self._sigma * y
        model = self._surrogate
        if model and model.trusted and (lowest := model.lowest()) is not None:
            self._inject(lowest, z, y, wanted)
        points = np.minimum(np.maximum(wanted, 0), 1)
        values = yield points
        ranked = np.sort(values)
        finite = ranked if ranked[-1] < math.inf else ranked[np.isfinite(ranked)]
        self.spread = float(finite[len(finite) // 2] - finite[0]) if len(finite) else 0.0
        if not len(finite) or ranked[3 * self._size // 4] - ranked[0] <= 1e-15 * abs(ranked[0]):
            self._flat_generations += 1
            self._sigma *= 1.5
        self._update(z, y, self._penalised(values, wanted - points))
        if model:
            model.add(points, values, self._mean, self._sigma * self.shape)
            self.fit = max(0.0, model.agreement)
            self._advance_on(model)
        deviations = self._sigma * np.sqrt(np.einsum("ij,ij->i", self.shape, self.shape))
        if self._grain is not None:
            raised = np.maximum(deviations, _LEAST_INTEGER_DEVIATION * self._grain)
            self.shape *= (raised / deviations)[:, None]
        self.step = math.sqrt(float(deviations @ deviations) / len(deviations))
        if self.step > 0.5:
            self._sigma *= 0.5 / self.step
        self.finished = self._flat_generations >= 6 or not 1e-15 < self.step < math.inf

    def _inject(self, point: Floats, z: Floats, y: Floats, wanted: Floats) -> None:
        """Make `point` the first of a generation. It enters the update at no more than a usual length."""
        point = np.minimum(np.maximum(point, 0), 1)
        try:
            whitened = np.linalg.solve(self.shape, (point - self._mean) / self._sigma)
        except np.linalg.LinAlgError:
            return
        if 0 < (length := math.sqrt(float(whitened @ whitened))) < math.inf:
            z[0] = whitened * min(1, (self._rates.chi + 1) / length)
            y[0], wanted[0] = self.shape @ z[0], point

    def _advance_on(self, model: Surrogate) -> None:
        """Generations that cost no evaluation: the more, the better the model ranked the latest points."""
        for _ in range(round(5 * (model.agreement - 0.4))):
            z = self._rng.standard_normal((self._size, len(self._mean)))
            y = z @ self.shape.T
            wanted = self._mean + self._sigma * y
            points = np.minimum(np.maximum(wanted, 0), 1)
            self._update(z, y, self._penalised(model.predict(points), wanted - points))

    def _penalised(self, values: Floats, excess: Floats) -> Floats:
        """A point outside the cube is evaluated on its surface, and ranks lower the further out it lay."""
        if not excess.any():
            return values
        deviations = self._sigma * np.sqrt(np.einsum("ij,ij->i", self.shape, self.shape))
        distances = np.square(excess / deviations).sum(1)
        return np.asarray(values + (self.spread or 1e-300) / len(deviations) * distances)

    def _update(self, z: Floats, y: Floats, values: Floats) -> None:
        weights, mu, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu, chi = self._rates
        n, order = len(self._mean), values.argsort()
        z, y = z[order], y[order]
        shift = weights[:mu] @ z[:mu]
        self._mean = self._mean + self._sigma * (weights[:mu] @ y[:mu])
        self._p_sigma = (1 - c_sigma) * self._p_sigma + math.sqrt(c_sigma * (2 - c_sigma) * mu_eff) * shift
        length = math.sqrt(float(self._p_sigma @ self._p_sigma)) / chi
        self._p_c *= 1 - c_c
        if length < 1.4 + 2 / (n + 1):
            self._p_c += math.sqrt(c_c * (2 - c_c) * mu_eff) * shift
        w = weights * (c_mu / 2)
        decay = c_1 / 2 + w.sum()
        w[mu:] *= n / np.einsum("ij,ij->i", z[mu:], z[mu:])
        rank_one = (self.shape @ self._p_c * (c_1 / 2))[:, None] * self._p_c
        self.shape = (1 - decay) * self.shape + rank_one + (y.T * w) @ z
        if n > _DIAGONAL_ABOVE:
            self.shape *= np.exp(min(1, c_mu * (n + 2) / 3) / 2 * (weights @ (z * z - 1)))
        self._sigma *= math.exp(min(1, c_sigma / d_sigma * (length - 1)))
