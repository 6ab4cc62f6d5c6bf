"""BFGS within bounds, on finite differences. An iteration costs about dim + 2 evaluations.

The inverse Hessian is kept as S Sᵀ (Brodlie, Gourlay and Greenstadt 1973), and differences are taken along
the columns of S. The curvature is about 1 along each, so one-sided differences stay accurate however
ill-conditioned the function is.
"""

import math
from collections.abc import Generator

import numpy as np

from branchwork.metabbo.learned.pilot.parts.protocol import Iteration
from branchwork.metabbo.outcomes import Floats

_EPSILON = float(np.finfo(float).eps)
_MOST_TRIALS = 12
_LONGEST_FIRST_TRIAL = 0.25
_WIDEST_DIFFERENCE = 0.02


class BFGS:
    def __init__(
        self, x: Floats, value: float | None, step: float, shape: Floats | None = None, bold: bool = False
    ) -> None:
        """Starts at `x`, whose `value` may be known, and expects to move each variable by about `step`.

        `bold` assumes very little curvature in directions not yet tried. That is quicker on an
        ill-conditioned bowl, and slower in a curved valley.
        """
        self.finished, self.step, self.spread, self.fit = False, step, 0.0, 0.5
        self.shape = np.eye(len(x)) if shape is None else shape.copy()
        self._x, self._value, self._bold = x, value, bold
        self.steepness = 0.0
        """The largest element of the first gradient."""
        self._scaled = False
        self._last: tuple[Floats, Floats] | None = None  # the previous point and its gradient
        self._slope = 0.0  # the length of the latest gradient, along the columns of S
        self._central, self._narrowest, self._failures = False, 1e-14, 0

    def iterate(self) -> Iteration:
        if self._value is None:
            self._value = float((yield self._x[None])[0])
        if not math.isfinite(self._value):
            self.finished = True
            return
        x, value = self._x, self._value
        try:
            gradient = yield from self._gradient(x, value)
            if self._last is not None:
                self._update(x - self._last[0], gradient - self._last[1])
            direction = self._direction(x, gradient)
        except np.linalg.LinAlgError:
            self.finished = True
            return
        if not gradient.any() and self._narrowest < _WIDEST_DIFFERENCE:  # a plateau, or rounded values
            self._widen()
            return
        slope = float(gradient @ direction)
        if -math.inf < slope < 0:
            yield from self._search_line(x, value, direction, slope)
        self.spread = value - self._value
        if self.spread > 4 * _EPSILON * abs(value):
            self._last, self._failures = (x, gradient), 0
            self.step = math.sqrt(float((self._x - x) @ (self._x - x)) / len(x))
            self.finished = self.step < 1e-15
        else:
            self._recover(slope, value)

    def _recover(self, slope: float, value: float) -> None:
        """After a step that gained nothing: try central differences, then wider ones, then stop."""
        self._last, self._failures = None, self._failures + 1
        self.fit *= 0.5
        converged = -slope < 1e3 * _EPSILON * abs(value)
        self.finished = converged or self._failures > 2
        if self._central:
            self._widen()
        self._central = True

    def _widen(self) -> None:
        self._narrowest = min(_WIDEST_DIFFERENCE, max(1e-5, 100 * self._narrowest))
        self._last = None

    def _gradient(self, x: Floats, value: float) -> Generator[Floats, Floats, Floats]:
        lengths = np.sqrt(np.einsum("ij,ij->j", self.shape, self.shape))
        width = max(2 * math.sqrt(_EPSILON * abs(value)), 1e-5 * self._slope)
        widths = np.minimum(width * lengths, 1e-7) if self._scaled else np.full(len(x), min(1e-8, self.step))
        widths = np.maximum(widths * (10 if self._central else 1), self._narrowest)
        inside = min(x.min(), 1 - x.max()) > widths.max()
        if inside:
            offsets = (self.shape * (widths / lengths)).T
        else:
            narrowest = max(widths.min(), 1e-12)
            offsets = np.diag(np.where(x > 0.5, -narrowest, narrowest))
        if not np.isfinite(offsets).all():
            raise np.linalg.LinAlgError("the estimate of the Hessian has overflowed")
        ahead = x + offsets
        if self._central and inside:
            behind = x - offsets
            values = yield np.concatenate([ahead, behind])
            rises, offsets = values[: len(x)] - values[len(x) :], ahead - behind
        else:
            rises, offsets = (yield ahead) - value, ahead - x
        rises[~np.isfinite(rises)] = 0
        return np.asarray(np.linalg.solve(offsets, rises), float)

    def _update(self, s: Floats, y: Floats) -> None:
        z, w = np.linalg.solve(self.shape, s), y @ self.shape
        expected, curvature = float(z @ z), float(s @ y)
        if not (0 < expected < math.inf and math.isfinite(curvature)):
            return
        if curvature <= 1e-8 * expected:  # not convex here: keep the matrix positive, and take longer steps
            w, curvature = 0.2 * z, 0.2 * expected
        elif curvature < expected:
            # BFGS is slow to correct steps that are too short, so all of them grow (Al-Baali 1998).
            growth = min(expected / curvature, 100) ** (0.25 if self._bold else 0.5)
            self.shape *= growth
            z, w, expected = z / growth, w * growth, expected / growth**2
        self.shape += s[:, None] * (z / math.sqrt(curvature) / math.sqrt(expected) - w / curvature)

    def _direction(self, x: Floats, gradient: Floats) -> Floats:
        """The quasi-Newton step, less the variables that press against a bound."""
        if not self._scaled and gradient.any():
            self.steepness = float(abs(gradient).max())
            move = self.shape @ (gradient / self.steepness @ self.shape)
            length = float(np.linalg.norm(move)) * self.steepness + 1e-300
            self.shape *= math.sqrt(self.step * math.sqrt(len(x)) * (1e4 if self._bold else 10)) / math.sqrt(
                length
            )
            self._scaled = True
        whitened = gradient @ self.shape
        outward = (x >= 1).astype(float) - (x <= 0)
        held = outward * gradient < 0
        while True:
            free = whitened
            if held.any():
                basis = np.linalg.qr(self.shape[held].T)[0]
                free = whitened - basis @ (whitened @ basis)
            direction: Floats = -(self.shape @ free)
            direction[held] = 0
            blocked = outward * direction > 0
            if not blocked.any():
                self._slope = math.sqrt(float(free @ free))
                return direction
            held |= blocked

    def _search_line(self, x: Floats, value: float, direction: Floats, slope: float) -> Iteration:
        """A gradient costs far more than a trial, so the search goes on until it is near the minimum."""
        reach, trial = float(abs(direction).max()), 0
        t = min(1.0, _LONGEST_FIRST_TRIAL / reach)
        tried, lowest = [(0.0, value)], value
        for trial in range(_MOST_TRIALS):
            point = np.minimum(np.maximum(x + t * direction, 0), 1)
            found = float((yield point[None])[0])
            if found < lowest:
                self._x, self._value, lowest = point, found, found
            tried = sorted([*tried, (t, found)])
            best = min(range(len(tried)), key=lambda index: tried[index][1])
            t, at = _next_trial(tried, best, slope), tried[best][0]
            if best and (abs(t - at) < 0.3 * at or trial >= 5 or at * reach > 2):
                break
            if t * reach < 1e-16:
                break
        self.fit += 0.3 * (1 / (1 + trial) - self.fit)


def _next_trial(tried: list[tuple[float, float]], best: int, slope: float) -> float:
    """The minimum of a parabola through the best trial and its neighbours, kept at a safe distance."""
    if best == 0 or len(tried) == 2:
        (_, start), (t, value) = tried[:2]
        excess = value - start - slope * t
        vertex = -slope * t / (2 * excess) * t if excess > 0 else math.inf
        return min(max(vertex, 0.1 * t), 4 * t)
    last = best == len(tried) - 1
    (a, fa), (b, fb), (c, fc) = tried[best - 1 - last : best + 2 - last]
    if not a < b < c:
        return tried[best][0]
    left, right = (fb - fa) / (b - a), (fc - fb) / (c - b)
    if not left < right < math.inf or not math.isfinite(left):
        return 4 * c if last else (b + c) / 2
    vertex = (a + b) / 2 - left / (right - left) * (c - a) / 2
    return min(vertex, 4 * c)
