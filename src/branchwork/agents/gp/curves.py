"""A Gaussian process over params and learning curves, which predicts the score at which a curve will end.

Each curve is read at the same few steps, the *rungs*. The last rung is the score. From one rung to the next a
curve rises by a linear function of its value and of its last rise, plus a Gaussian process over the params.
That is the autoregressive model of Kennedy and O'Hagan (2000). Each rung's coefficients and variance are
inferred from the runs that reached it, so the model itself finds out how much an early point says.

A run that has reached a rung has passed all earlier ones. With the longest runs first, each rung's covariance
is therefore a leading block of one matrix, and one Cholesky factor serves them all.
"""

import math
from typing import NamedTuple

import numpy as np

from branchwork.agents.gp.normal import expected_excess
from branchwork.agents.gp.process import distances, inverse_factor, matern, rprop, usual_length
from branchwork.agents.scaling import Array

LINEAR, QUADRATIC = 1.0, 0.3
"""The prior variance of a trend along the params, and of a bend, beside 1 for the rest of the process."""
NOISE = 0.03
"""The prior's mode for the variance that is a run's own, on the same scale."""
COEFFICIENTS, COEFFICIENT_SPREADS = np.array([0, -0.05, 0.5]), np.array([math.inf, 0.1, 0.3])
"""Prior means and standard deviations of a rise's terms: a constant, the value and the last rise."""
FIRST_RISE, NEXT_RISE, MEAN_RISE = 0.35, 0.8, 0.3
"""The prior standard deviation of a rise is this share of that of the first values, or of that of the last
rise. It is at least the third share of the mean rise, since runs differ most where they change most."""
PRIOR_RUNS = 3
"""That prior counts as much as this many runs."""
LINEAR_RANGE = 3.0
"""Values turn to a log scale below the best, at this many times its lead over the median first value."""
FIT_STEPS = 10
MOST_CHANGE = 1.5
"""A rung says little if runs differ this many times more in their rise after it than in their value at it."""


class Prediction(NamedTuple):
    """Normal distributions of scores, on the model's scale."""

    mean: Array
    deviation: Array

    def improvement(self, level: float) -> Array:
        """The expected gain over `level`."""
        return self.deviation * expected_excess((self.mean - level) / self.deviation)


class CurveModel:
    """Higher values are better. At least one run must have reached the last rung."""

    def __init__(self, features: Array, terms: Array, values: Array, fit: Array | None = None) -> None:
        """Each argument but `fit` has a row for each run.

        Args:
            features: Of its params, from 0 to 1.
            terms: Further columns of about unit variance, on which the values may depend linearly.
            values: A column for each rung, with NaN from the first that the run has not reached.
            fit: The logs of the lengthscales and of the noise, from `fitted`. By default the prior's modes.
        """
        reach = np.isfinite(values).sum(axis=1)
        order = np.argsort(-reach, kind="stable")
        self._features, self._basis = features[order], _basis(features, terms)[order]
        self._reached = reach[order, None] > np.arange(values.shape[1])
        self._top = float(np.nanmax(values))
        gaps = self._top - values[np.isfinite(values)]
        usual_gap = self._top - np.median(values[:, 0]) or gaps[gaps > 0].min(initial=abs(self._top) or 1)
        is_a_loss = self._top < 0  # then it is the ratio of two values that counts, as they near 0
        self._unit = LINEAR_RANGE * float(
            min(usual_gap, max(-self._top, usual_gap / 100)) if is_a_loss else usual_gap
        )
        self._values = np.nan_to_num(self.scaled(values[order]))
        self._rises = np.diff(self._values, axis=1, prepend=0)
        whole = self._reached[:, -1]
        self._centres = _regressors(self._values[whole]).mean(axis=0) * [0, 1, 1]
        self._modes = np.log([*[usual_length(features.shape[1])] * features.shape[1], NOISE])
        self._solve(self._modes if fit is None else fit)

    def scaled(self, values: Array) -> Array:
        """On the model's scale, which keeps a few very bad runs from making all others look alike."""
        above = (values - self._top) / self._unit
        return np.where(above > 0, above, -np.log1p(np.abs(above)))

    def unscaled(self, value: float) -> float:
        return self._top + self._unit * (value if value > 0 else -math.expm1(min(-value, 50)))

    def predict(self, features: Array, terms: Array, values: Array | None = None) -> Prediction:
        """The scores of runs with these params, given their `values` so far, if they have begun."""
        basis, count = _basis(features, terms), len(features)
        between = matern(distances(features * self._stretch, self._stretched), 1.0) + basis @ self._basis.T
        whitened = between @ self._whitener.T
        shifts = whitened @ self._residuals
        prior = 1 + (basis**2).sum(axis=1, keepdims=True) + (0 if values is None else self._noise)
        unexplained = np.maximum(prior - whitened**2 @ self._reached, 1e-9)
        seen = np.full(shifts.shape, np.nan) if values is None else self.scaled(values)
        regressors, value, rise = np.ones((*shifts.shape, 3)), np.zeros(count), np.zeros(count)
        for rung, (centre, coefficients) in enumerate(zip(self._centres, self._coefficients, strict=True)):
            regressors[:, rung, 1], regressors[:, rung, 2] = value - centre[1], rise * (rung > 1) - centre[2]
            expected = regressors[:, rung] @ coefficients + shifts[:, rung]
            rise = np.where(np.isnan(seen[:, rung]), expected, seen[:, rung] - value)
            value = value + rise
        regressors -= np.tensordot(whitened, self._regressors, 1)
        of_coefficients = np.einsum("ika,kab,ikb->ik", regressors, self._covariances, regressors)
        variances = (unexplained * self._variances + of_coefficients) * self._effects**2
        return Prediction(value, np.sqrt((variances * np.isnan(seen)).sum(axis=1)) + 1e-9)

    def excess_rise(self, values: Array, rung: int) -> float:
        """How much faster one run rises to `rung` than any that has ended did."""
        rise = np.diff(self.scaled(values[: rung + 1]))[-1:].sum()
        return max(float(rise - self._rises[self._reached[:, -1], rung].max()), 0) if rung else 0

    def says_little(self, rung: int) -> bool:
        """Whether the runs that have ended show that it is too early to judge there."""
        whole = self._values[self._reached[:, -1]]
        if len(whole) < 2:
            return False
        later, now = whole[:, -1] - whole[:, rung], self._values[self._reached[:, rung], rung]
        return bool(later.std(ddof=1) >= MOST_CHANGE * now.std(ddof=1))

    def shares_known(self) -> Array:
        """For each rung, the share of the scores' variance that the values up to it account for."""
        known = np.cumsum(self._variances * self._effects**2)
        return np.asarray(known / known[-1])

    def fitted(self) -> Array:
        """The logs of the most probable lengthscales and noise. Build a new model with them as its `fit`."""
        variances = np.append(np.ones(len(self._modes) - 1), 2.0)
        return rprop(self._gradient, self._modes, variances, 0.3, FIT_STEPS)

    def _solve(self, logs: Array) -> None:
        self._stretch, self._noise = math.sqrt(5) / np.exp(logs[:-1]), math.exp(logs[-1])
        self._stretched = self._features * self._stretch
        covariance = matern(distances(self._stretched, self._stretched), 1.0) + self._basis @ self._basis.T
        self._whitener = inverse_factor(covariance, self._noise)
        regressors = _regressors(self._values) - self._centres
        self._regressors = np.tensordot(self._whitener, regressors, 1) * self._reached[:, :, None]
        rises = self._whitener @ self._rises * self._reached
        self._regress(rises - self._regressors @ COEFFICIENTS)
        self._residuals = rises - np.einsum("ika,ka->ik", self._regressors, self._coefficients)
        self._effects = _effects(self._coefficients)

    def _regress(self, rest: Array) -> None:
        """Infer each rung's coefficients and variance, from the `rest` that the prior's leave unexplained."""
        grams = np.einsum("ika,ikb->kab", self._regressors, self._regressors)
        products, squares = np.einsum("ika,ik->ka", self._regressors, rest), (rest**2).sum(axis=0)
        counts, mean_rises = self._reached.sum(axis=0), self._rises[self._reached[:, -1]].mean(axis=0)
        self._coefficients, self._covariances = np.zeros(products.shape), np.zeros(grams.shape)
        self._variances = np.zeros(len(grams))
        prior, weight = 0.25, 1
        for rung, (gram, product) in enumerate(zip(grams, products, strict=True)):
            variance = prior = max(prior, (MEAN_RISE * mean_rises[rung]) ** 2, 1e-12) if rung else prior
            for _ in range(2):  # the coefficients and the variance depend on each other
                inverse = np.linalg.inv(
                    gram + np.diag(variance / COEFFICIENT_SPREADS**2 + [1e-4, 1e-12, 1e-12])
                )
                change = inverse @ product
                left = max(squares[rung] - 2 * change @ product + change @ gram @ change, 0)
                variance = (weight * prior + left) / (weight + max(counts[rung] - np.vdot(inverse, gram), 0))
            self._coefficients[rung], self._covariances[rung] = COEFFICIENTS + change, inverse * variance
            self._variances[rung] = variance
            prior, weight = variance * (NEXT_RISE if rung else FIRST_RISE) ** 2, PRIOR_RUNS

    def _gradient(self, logs: Array) -> Array:
        """Of the log likelihood at `logs`. A rung counts by its share in the score's variance."""
        self._solve(logs)
        shares, whitener, stretched = self._variances * self._effects**2, self._whitener, self._stretched
        shares = shares / shares.max()
        weights = whitener.T @ (self._residuals * np.sqrt(shares / self._variances))
        by_covariance = (weights @ weights.T - whitener.T * (self._reached @ shares) @ whitener) / 2
        r = distances(stretched, stretched)
        by_pair = by_covariance * (1 + r) * np.exp(-r)
        by_lengths = by_pair.sum(axis=1) @ stretched**2 - (stretched * (by_pair @ stretched)).sum(axis=0)
        return np.append(2 / 3 * by_lengths, self._noise * by_covariance.trace())


def _basis(features: Array, terms: Array) -> Array:
    """Columns with standard normal coefficients. 1/12 and 1/180 are variances under a uniform draw."""
    centred, columns = features - 0.5, features.shape[1]
    trends = centred * math.sqrt(12 * LINEAR / columns)
    return np.hstack([trends, (centred**2 - 1 / 12) * math.sqrt(180 * QUADRATIC / columns), terms])


def _regressors(values: Array) -> Array:
    """By run and rung: 1, the value at the rung before, and the rise to that."""
    regressors = np.zeros((*values.shape, 3))
    regressors[:, :, 0], regressors[:, 1:, 1] = 1, values[:, :-1]
    regressors[:, 2:, 2] = np.diff(values[:, :-1], axis=1)
    return regressors


def _effects(coefficients: Array) -> Array:
    """For each rung, how far the score moves with a surprise in its rise."""
    effects, of_value, of_rise = np.zeros(len(coefficients)), 1.0, 0.0
    for rung in reversed(range(len(coefficients))):
        effects[rung] = effect = of_value + of_rise
        of_value += effect * coefficients[rung, 1]
        of_rise = effect * coefficients[rung, 2] if rung > 1 else 0
    return effects
