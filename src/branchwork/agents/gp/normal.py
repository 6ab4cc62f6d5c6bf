"""The normal distribution on arrays, with logs that stay exact where the values themselves underflow."""

import math

import numpy as np

from branchwork.agents.scaling import Array

_FAR = 30.0
"""This many standard deviations below the mean, an asymptotic series takes over from the plain formulas."""


def cdf(z: Array) -> Array:
    """The chance that a standard normal variable is at most `z`."""
    doubled = np.fromiter(map(math.erfc, (-z / math.sqrt(2)).ravel().tolist()), float, z.size)
    return np.asarray(doubled.reshape(z.shape) / 2)


def log_cdf(z: Array) -> Array:
    """The log of `cdf`."""
    t = np.maximum(-z, _FAR)
    far = _log_density(t) + np.log((1 - _excess_by_density(t)) / t)
    return np.where(z > -_FAR, np.log(cdf(np.maximum(z, -_FAR))), far)


def expected_excess(z: Array) -> Array:
    """E[max(Y, 0)] for a normal Y with mean `z` and variance 1."""
    return np.asarray(z * cdf(z) + np.exp(-(z**2) / 2) / math.sqrt(math.tau))


def log_expected_excess(mean: Array, deviation: Array, level: Array | float) -> Array:
    """log E[max(Y - level, 0)] for a normal Y.

    After Ament et al. (2023), "Unexpected improvements to expected improvement".
    """
    z = (mean - level) / deviation
    t = np.maximum(-z, _FAR)
    near, far = np.log(expected_excess(np.maximum(z, -_FAR))), _log_density(t) + np.log(_excess_by_density(t))
    return np.asarray(np.log(deviation) + np.where(z > -_FAR, near, far))


def _log_density(z: Array) -> Array:
    return -(z**2 + math.log(math.tau)) / 2


def _excess_by_density(t: Array) -> Array:
    """`expected_excess(-t)` divided by the density at `t`, for a large `t`: 1/t² - 3/t⁴ + 15/t⁶ - ..."""
    u = 1 / t**2
    return u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u))))
