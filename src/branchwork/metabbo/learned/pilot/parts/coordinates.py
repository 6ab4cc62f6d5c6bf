"""Global searches along each coordinate, for functions whose variables interact little."""

import math

import numpy as np

from branchwork.metabbo.learned.pilot.parts.protocol import Iteration
from branchwork.metabbo.outcomes import Floats

_MOST_POINTS_A_LINE = 400


class SeparableSearch:
    """Brent-STEP (Baudiš and Pošík 2015) on all the axes through one point, side by side.

    An iteration tries one more point on each axis, and then the point that combines the best of each.
    """

    shape = None

    def __init__(self, rng: np.random.Generator, x: Floats, value: float) -> None:
        self.finished, self.step, self.spread, self.fit = not math.isfinite(value), 0.5, 0.0, 0.0
        self._rng, self._x, self._value = rng, x, value
        self._places, self._rises = x[:, None], np.zeros((len(x), 1))  # (dim, points), in order of place
        self._combined = x
        self._axes = np.arange(len(x))

    def iterate(self) -> Iteration:
        axes, places = self._axes, self._next_places()
        points = np.tile(self._x, (len(axes), 1))
        points[axes, axes] = places
        rises = (yield points) - self._value
        rises = np.where(np.isfinite(rises), rises, 2 * self._rises.max(1) + abs(self._value))
        merged = np.concatenate([self._places, places[:, None]], 1)
        order = axes[:, None], merged.argsort(1, kind="stable")
        self._places, self._rises = merged[order], np.concatenate([self._rises, rises[:, None]], 1)[order]
        best = self._rises.argmin(1)
        lowest = self._rises[axes, best]
        combined = np.where(lowest < 0, self._places[axes, best], self._x)
        self.step = float(abs(places - combined).mean())
        self.spread = float(abs(rises - lowest).min())
        if (combined != self._combined).any():
            self._combined, predicted = combined, float(lowest.sum())
            error = abs(float((yield combined[None])[0]) - self._value - predicted)
            if (lowest < 0).sum() > 1:  # 1 where the gains add up to six digits
                self.fit = min(1.0, max(0.0, -math.log10(error / -predicted + 1e-9) / 6))
        self.finished = self._places.shape[1] >= _MOST_POINTS_A_LINE

    def _next_places(self) -> Floats:
        x, f, axes = self._places, self._rises, self._axes
        count = x.shape[1]
        if count < 5:
            spots = (self._rng.uniform(0.25, 0.45, len(x)), self._rng.uniform(0.55, 0.75, len(x)), 0.0, 1.0)
            return np.zeros(len(x)) + spots[count - 1]
        heights = f - f.min(1, keepdims=True)
        widths = x[:, 1:] - x[:, :-1]
        typical = heights.mean(1, keepdims=True) + 1e-300
        # STEP halves the interval in which the gentlest parabola would dip below the best value.
        roots = np.sqrt(heights + 1e-4 * typical)
        easiest = (widths / (roots[:, 1:] + roots[:, :-1])).argmax(1)
        halved: Floats = x[axes, easiest] + widths[axes, easiest] / 2
        if count % 4 == 0:
            return halved
        slopes = (f[:, 1:] - f[:, :-1]) / widths
        left, right = slopes[:, :-1], slopes[:, 1:]
        curvature = (right - left) / (x[:, 2:] - x[:, :-2])
        move = -(left / curvature + widths[:, :-1]) / 2
        promise = heights[:, 1:-1] - curvature * move * move
        promise[~((left < 0) & (right > 0) & (abs(move) > 1e-13) & np.isfinite(promise))] = np.inf
        best = promise.argmin(1)
        worthwhile = promise[axes, best] < -1e-13 * (typical[:, 0] + abs(self._value))
        # Parabolas alone creep up on a minimum from one side, so now and then a step goes past it.
        stretch = 1.9 if count % 4 == 2 else 1
        return np.where(worthwhile, x[axes, best + 1] + stretch * move[axes, best], halved)


class Sweep:
    """One variable after another: a coarse grid over its whole range, then finer ones around the best."""

    shape = None

    def __init__(self, rng: np.random.Generator, x: Floats, value: float) -> None:
        self.finished, self.step, self.spread, self.fit = False, 0.1, 0.0, 0.0
        self._rng, self._x, self._value = rng, x, value
        self._waiting = rng.permutation(len(x)).tolist()

    def iterate(self) -> Iteration:
        axis, before = self._waiting.pop(), self._value
        places, spacing = (np.arange(12) + self._rng.random()) / 12, 1 / 12
        lowest, centre = math.inf, 0.5
        for _ in range(3):
            points = np.tile(self._x, (len(places), 1))
            points[:, axis] = np.minimum(np.maximum(places, 0), 1)
            values = yield points
            if values[best := values.argmin()] < lowest:
                lowest, centre = float(values[best]), float(points[best, axis])
            if lowest < self._value:
                self._x, self._value = points[best], lowest
            spacing /= 3
            places = centre + spacing * np.array([-2, -1, 1, 2])
        self.spread = before - self._value if math.isfinite(before) else 0.0
        self.fit += (self._value < before) / len(self._x)
        self.finished = not self._waiting
