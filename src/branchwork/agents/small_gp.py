"""A Gaussian process in NumPy for the default agent, which must not wait seconds for PyTorch to load."""

import math

import numpy as np

from branchwork.agents.scaling import Array

FIT_STEPS = 16
_erfc = np.vectorize(math.erfc)


class SmallProcess:
    """A Matérn 5/2 kernel with a lengthscale for each column, over targets of about unit variance."""

    def __init__(self, features: Array, targets: Array) -> None:
        """Finds the most probable hyperparameters by Rprop (Riedmiller and Braun 1993), on a log scale."""
        columns = features.shape[1]
        prior = np.log([*[0.3 * math.sqrt(columns)] * columns, 1.0, 0.01])  # lengthscales, signal, noise
        variances = np.array([*[1.0] * columns, 2.0, 9.0])
        squares = (features[:, None] - features) ** 2
        self._logs, steps, before = prior, np.full(columns + 2, 0.4), np.zeros(columns + 2)
        for _ in range(FIT_STEPS):
            direction = np.sign(self._gradient(squares, targets) - (self._logs - prior) / variances)
            steps *= np.where(direction * before < 0, 0.5, 1.2)
            self._logs, before = np.clip(self._logs + steps * direction, prior - 8, prior + 4), direction
        self._condition(features, targets)

    def believe(self, features: Array) -> None:
        """Take these points to have scored as expected, so that none is explored again."""
        self._condition(
            np.vstack([self._features, features]), np.hstack([self._targets, self.predict(features)[0]])
        )

    def predict(self, features: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation."""
        between = self._covariance(features, self._features)
        variance = math.exp(self._logs[-2]) - ((between @ self._inverse) * between).sum(axis=1)
        return between @ self._weights, np.sqrt(np.maximum(variance, 1e-12))

    def expected_improvement(self, features: Array) -> Array:
        """Over the best that is expected of the known points."""
        mean, deviation = self.predict(features)
        z = (mean - self._best) / deviation
        return np.asarray(
            deviation * (z * _erfc(-z / math.sqrt(2)) / 2 + np.exp(-(z**2) / 2) / math.sqrt(math.tau))
        )

    def _condition(self, features: Array, targets: Array) -> None:
        covariance = self._covariance(features, features)
        self._features, self._targets = features, targets
        self._inverse = np.linalg.inv(covariance + math.exp(self._logs[-1]) * np.eye(len(targets)))
        self._weights = self._inverse @ targets
        self._best = (covariance @ self._weights).max()

    def _covariance(self, ours: Array, theirs: Array) -> Array:
        a, b = (each / np.exp(self._logs[:-2]) for each in (ours, theirs))
        r = np.sqrt(5 * np.abs((a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T))
        return np.asarray(np.exp(self._logs[-2] - r) * (1 + r + r**2 / 3))

    def _gradient(self, squares: Array, targets: Array) -> Array:
        """Of the log marginal likelihood (Rasmussen and Williams 2006, equation 5.9)."""
        scales, noise = np.exp(-2 * self._logs[:-2]), math.exp(self._logs[-1])
        r = np.sqrt(5 * squares @ scales)
        decay = np.exp(self._logs[-2] - r)
        covariance = decay * (1 + r + r**2 / 3)
        inverse = np.linalg.inv(covariance + noise * np.eye(len(targets)))
        surprise = (np.outer(inverse @ targets, inverse @ targets) - inverse) / 2
        by_length = np.tensordot(surprise * decay * (1 + r), squares) * scales * 5 / 3
        return np.hstack([by_length, (surprise * covariance).sum(), noise * np.trace(surprise)])
