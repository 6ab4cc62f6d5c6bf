"""Gaussian process regression with a Matérn 5/2 kernel, and two ways to fit its hyperparameters.

The equations are those of Rasmussen and Williams (2006), "Gaussian Processes for Machine Learning".
Features have a row for each point, and targets should have about unit variance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from branchwork.agents.gp.lbfgs import minimize
from branchwork.agents.scaling import Array

RPROP_STEPS = 16
LBFGS_STEPS = 15
_JITTERS = (1e-8, 1e-6, 1e-4, 1e-2, 1.0)
"""Shares of the variance that are added in turn to a covariance matrix that rounding has made indefinite."""
_SMALL_BLOCK = 32
_ROWS_AT_ONCE = 64
"""Predictions are made in parts, since mapping fresh memory for large arrays takes longer than filling it."""


class Hyperparameters(NamedTuple):
    """All that a Gaussian process has beside its data."""

    lengthscales: Array
    """One for each column of the features. Any further columns are linear terms (section 2.7), whose
    coefficients have a standard normal prior."""
    signal: float
    """The variance of the function."""
    noise: float
    """The variance of an observation about the function."""
    mean: float = 0.0
    """What is expected far from all observations."""


class GaussianProcess:
    """The posterior over functions, given observations and hyperparameters (algorithm 2.1)."""

    def __init__(self, features: Array, targets: Array, hyperparameters: Hyperparameters) -> None:
        """Raises a LinAlgError if the covariance of the observations cannot be factored."""
        self.hyperparameters = hyperparameters
        self._features, self._targets = features, targets
        self._scaled = _scaled(features, hyperparameters)
        covariance = matern(distances(self._scaled, self._scaled), hyperparameters.signal)
        self._linear = _linear(features, hyperparameters)
        if self._linear.size:
            covariance += self._linear @ self._linear.T
        self._whitener = inverse_factor(covariance, hyperparameters.noise)
        self._weights = self._whitener.T @ (self._whitener @ (targets - hyperparameters.mean))
        self.fitted: Array = hyperparameters.mean + covariance @ self._weights
        """The mean at each observation."""
        self.coefficients: Array = self._weights @ self._linear
        """The posterior mean of each linear term's coefficient."""

    def predict(self, features: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation of the function, without noise, at each row of `features`."""
        _, signal, _, mean = self.hyperparameters
        scaled, linear = _scaled(features, self.hyperparameters), _linear(features, self.hyperparameters)
        shifts, explained = np.empty(len(features)), np.empty(len(features))
        for start in range(0, len(features), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            between = matern(distances(scaled[rows], self._scaled), signal)
            if linear.size:
                between += linear[rows] @ self._linear.T
            whitened = between @ self._whitener.T
            shifts[rows], explained[rows] = between @ self._weights, np.einsum("ij,ij->i", whitened, whitened)
        return mean + shifts, np.sqrt(np.maximum(signal + (linear**2).sum(axis=1) - explained, 1e-12))

    def mean(self, features: Array) -> Array:
        """The mean of `predict` alone, which costs less."""
        _, signal, _, mean = self.hyperparameters
        between = matern(distances(_scaled(features, self.hyperparameters), self._scaled), signal)
        trend = _linear(features, self.hyperparameters) @ self.coefficients
        return np.asarray(mean + between @ self._weights + trend)

    def left_out(self) -> tuple[Array, Array]:
        """The mean and the variance of each observation, given all the others (equation 5.12)."""
        precisions = (self._whitener**2).sum(axis=0)
        return self._targets - self._weights / precisions, 1 / precisions

    def believing(self, features: Array) -> "GaussianProcess":
        """The process as if these points had scored as expected ("kriging believer").

        Its mean is the same, but it is sure of these points, so that none is explored again.
        """
        targets = np.hstack([self._targets, self.predict(features)[0]])
        return GaussianProcess(np.vstack([self._features, features]), targets, self.hyperparameters)


def log_likelihood(features: Array, targets: Array, hyperparameters: Hyperparameters) -> tuple[float, Array]:
    """The log marginal likelihood and its gradient (equations 5.8 and 5.9).

    The gradient is by the logs of the lengthscales, the signal and the noise, and last by the mean.

    Raises:
        LinAlgError: The covariance of the observations cannot be factored.
    """
    _, signal, noise, mean = hyperparameters
    scaled = _scaled(features - features.mean(axis=0), hyperparameters)
    r = distances(scaled, scaled)
    decay = signal * np.exp(-r)
    slope = decay * (1 + r)
    covariance = slope + decay * r**2 / 3
    linear = _linear(features, hyperparameters)
    whitener = inverse_factor(covariance + linear @ linear.T if linear.size else covariance, noise)
    whitened = whitener @ (targets - mean)
    weights = whitener.T @ whitened
    value = np.log(whitener.diagonal()).sum() - (whitened @ whitened + len(targets) * math.log(math.tau)) / 2
    by_covariance = (np.outer(weights, weights) - whitener.T @ whitener) / 2
    # The sum over pairs of by_pair[i, j] * (scaled[i] - scaled[j])**2, without an array of all differences.
    by_pair = by_covariance * slope
    np.fill_diagonal(by_pair, 0)
    by_lengths = 2 / 3 * (by_pair.sum(axis=1) @ scaled**2 - (scaled * (by_pair @ scaled)).sum(axis=0))
    rest = np.vdot(by_covariance, covariance), noise * by_covariance.trace(), weights.sum()
    return float(value), np.concatenate([by_lengths, rest])


def fit_by_rprop(features: Array, targets: Array, linear: int = 0) -> Hyperparameters:
    """The most probable hyperparameters with a mean of 0, by Rprop (Riedmiller and Braun 1993).

    The logs of the hyperparameters have normal priors, and start at their modes. The last `linear` columns
    of the features are linear terms.
    """
    columns = features.shape[1] - linear
    modes = np.log([*[usual_length(columns)] * columns, 1.0, 0.01])
    variances = np.array([*[1.0] * columns, 2.0, 9.0])

    def gradient(logs: Array) -> Array:
        return log_likelihood(features, targets, _unpacked(np.exp(logs)))[1][:-1]

    return _unpacked(np.exp(rprop(gradient, modes, variances, 0.4, RPROP_STEPS, within=(-8, 4))))


def rprop(
    gradient: Callable[[Array], Array],
    modes: Array,
    variances: Array,
    first_step: float,
    count: int,
    within: tuple[float, float] = (-math.inf, math.inf),
) -> Array:
    """The most probable values under normal priors, after `count` steps from their `modes`.

    `gradient` is that of the log likelihood. The values stay `within` those distances of the modes.
    """
    values, steps, before = modes, np.full(len(modes), first_step), np.zeros(len(modes))
    for _ in range(count):
        direction = np.sign(gradient(values) - (values - modes) / variances)
        steps *= np.where(direction * before < 0, 0.5, 1.2)
        values = np.clip(values + steps * direction, modes + within[0], modes + within[1])
        before = direction
    return values


def fit_by_lbfgs(features: Array, targets: Array) -> Hyperparameters:
    """The most probable hyperparameters, the mean included, by L-BFGS from one fixed start.

    All but the mean have a log-normal prior and a floor, and the search is over the log of their distance
    from it. The noise starts well above its prior's mode, where a fit would stay even on noisy scores.
    If the search reaches values at which the arithmetic fails, the start is returned.
    """
    columns = features.shape[1]
    length = usual_length(columns)
    modes, spreads, floors, starts = np.transpose(
        [*[(length, 1.0, 0.02, length)] * columns, (1.0, 1.5, 1e-3, 1.0), (1e-3, 3.0, 1e-6, 0.1)]
    )

    def loss(searched: Array) -> tuple[float, Array]:
        """The negative log posterior for each observation, and its gradient."""
        values = floors + np.exp(searched[:-1])
        likelihood, gradient = log_likelihood(features, targets, _unpacked(values, searched[-1]))
        z = np.log(values / modes) / spreads - spreads
        prior = -(z**2 / 2 + np.log(values * spreads * math.sqrt(math.tau))).sum()
        gradient[:-1] = (gradient[:-1] - z / spreads - 1) * (1 - floors / values)
        return -(likelihood + prior) / len(targets), -gradient / len(targets)

    start = np.append(np.log(starts - floors), 0.0)
    try:
        with np.errstate(all="raise", under="ignore"):
            found = minimize(loss, start, steps=LBFGS_STEPS, tolerance=1e-3)
    except (np.linalg.LinAlgError, FloatingPointError):
        found = start
    return _unpacked(floors + np.exp(found[:-1]), found[-1])


def usual_length(columns: int) -> float:
    """Distances in the unit cube grow with the square root of its dimension."""
    return 0.3 * math.sqrt(columns)


def _unpacked(values: Array, mean: float = 0.0) -> Hyperparameters:
    return Hyperparameters(values[:-2], float(values[-2]), float(values[-1]), float(mean))


def _scaled(features: Array, hyperparameters: Hyperparameters) -> Array:
    """The features in units in which a distance is the argument of `matern`."""
    lengthscales = hyperparameters.lengthscales
    return features[:, : len(lengthscales)] * (math.sqrt(5) / lengthscales)


def _linear(features: Array, hyperparameters: Hyperparameters) -> Array:
    return features[:, len(hyperparameters.lengthscales) :]


def distances(ours: Array, theirs: Array) -> Array:
    """Between each row of `ours` and each of `theirs`. Works in place, since allocation would cost more."""
    squares: Array = ours @ (-2 * theirs.T)
    squares += np.einsum("ij,ij->i", ours, ours)[:, None]
    squares += np.einsum("ij,ij->i", theirs, theirs)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def matern(r: Array, signal: float) -> Array:
    """signal (1 + r + r² / 3) exp(-r), which is equation 4.17. Overwrites `r`."""
    covariance = r * (signal / 3)
    covariance += signal
    covariance *= r
    covariance += signal
    covariance *= np.exp(np.negative(r, out=r), out=r)
    return covariance


def inverse_factor(covariance: Array, noise: float) -> Array:
    """The inverse of the Cholesky factor of `covariance` with `noise` on its diagonal."""
    noisy, variances = covariance.copy(), covariance.diagonal() + noise
    for jitter in (0.0, *_JITTERS):
        np.fill_diagonal(noisy, variances * (1 + jitter))
        try:
            return _invert_lower(np.asarray(np.linalg.cholesky(noisy)))
        except np.linalg.LinAlgError:
            continue
    raise np.linalg.LinAlgError("the covariance matrix is not positive definite")


def _invert_lower(matrix: Array) -> Array:
    """Invert a lower triangular matrix in place, by blocks. NumPy has only a slower, general inverse."""
    if len(matrix) <= _SMALL_BLOCK:
        matrix[:] = np.linalg.inv(matrix.T).T  # an upper triangle is solved without pivoting
    else:
        half = len(matrix) // 2
        first, second = _invert_lower(matrix[:half, :half]), _invert_lower(matrix[half:, half:])
        matrix[half:, :half] = -second @ (matrix[half:, :half] @ first)
    return matrix
