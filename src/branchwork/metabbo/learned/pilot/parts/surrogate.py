"""A quadratic model of CMA-ES's latest points, after Hansen (2019), "A global surrogate assisted CMA-ES"."""

import math

import numpy as np
from scipy.linalg import lapack

from branchwork.metabbo.outcomes import Floats

_FULL_UP_TO = 24  # variables; with more, products of two variables would cost too much to fit


class Surrogate:
    def __init__(self, dim: int, generation: int) -> None:
        self.agreement = 0.0
        """The rank correlation of its predictions with the values that came after them, smoothed."""
        self._pairs = np.triu_indices(dim) if dim <= _FULL_UP_TO else np.diag_indices(dim)
        self._terms = 1 + dim + len(self._pairs[0])
        self._capacity = max(2 * self._terms, 2 * generation)
        self._points, self._values = np.empty((0, dim)), np.empty(0)
        self._unfitted = 0
        self._centre, self._whiten, self._unwhiten = np.zeros(dim), np.eye(dim), np.eye(dim)
        self._gradient: Floats | None = None
        self._half_hessian = np.zeros((dim, dim))

    @property
    def trusted(self) -> bool:
        return self.agreement > 0.3

    def predict(self, points: Floats) -> Floats:
        """Values up to a constant."""
        assert self._gradient is not None
        u = (points - self._centre) @ self._whiten
        return np.asarray(np.einsum("ij,ij->i", u @ self._half_hessian + self._gradient, u))

    def lowest(self) -> Floats | None:
        """The model's minimum, once after each fit, if it has one."""
        if self._gradient is None or self._unfitted:
            return None
        _, u, failed = lapack.dposv(self._half_hessian, self._gradient / -2)
        return None if failed else np.asarray(self._centre + self._unwhiten @ u)

    def add(self, points: Floats, values: Floats, centre: Floats, shape: Floats) -> None:
        """Take in a generation, and fit again in the coordinates that `centre` and `shape` give."""
        if self._gradient is not None:
            gaps = self.predict(points).argsort().argsort() - values.argsort().argsort()
            correlation = 1 - 6 * float(gaps @ gaps) / (len(gaps) ** 3 - len(gaps))
            self.agreement += 0.5 * (correlation - self.agreement)
        finite = np.isfinite(values)
        self._points = np.concatenate([self._points, points[finite]])[-self._capacity :]
        self._values = np.concatenate([self._values, values[finite]])[-self._capacity :]
        self._unfitted += len(values)
        # Fitting is the main cost, so it waits for a share of new points, and longer while it does no good.
        due = self._terms / 5 if self.trusted or self._gradient is None else self._terms
        if self._unfitted >= due and len(self._values) > 1.2 * (2 * len(centre) + 1):
            self._unfitted = 0
            self._fit(centre, shape)

    def _fit(self, centre: Floats, shape: Floats) -> None:
        dim, count = len(centre), len(self._values)
        try:
            whiten = np.asarray(np.linalg.inv(shape).T, float)
        except np.linalg.LinAlgError:
            return
        u = (self._points - centre) @ whiten
        rows, columns = self._pairs if count > 1.1 * self._terms else np.diag_indices(dim)
        terms = np.concatenate([np.ones((count, 1)), u, u[:, rows] * u[:, columns]], 1)
        weights = np.linspace(20, 1, count)[self._values.argsort().argsort()]
        terms *= weights[:, None]
        normal = terms.T @ terms
        normal.flat[:: len(normal) + 1] *= 1 + 1e-12
        _, solution, failed = lapack.dposv(normal, (weights * (self._values - self._values.min())) @ terms)
        if failed or not math.isfinite(solution.sum()):
            return
        upper = np.zeros((dim, dim))
        upper[rows, columns] = solution[dim + 1 :]
        self._centre, self._whiten, self._unwhiten = centre, whiten, shape
        self._gradient, self._half_hessian = solution[1 : dim + 1], (upper + upper.T) / 2
