"""Which curve says most about the score, and how its points become the values that the model takes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

import numpy as np

from branchwork.agents.scaling import Array
from branchwork.store.progress import Curve, Curves, lasting_steps

FIRST_RUNG = 1 / 30
"""As a share of the longest training."""
RUNG_SPACING = 1.5
QUIET, TOO_NOISY = 0.05, 0.25
"""Shares of the scores' spread. A rung's value is the mean of as many of its last points as bring their noise
down to the first, but of at most half its points. No run is judged where the noise stays above the second."""
FEWEST_TO_RELATE, LEAST_CORRELATION = 4, 0.6
"""A curve that is not the score's own is used once this many scores have that rank correlation with it."""
EARLY_MOVES = 0.7
"""A single curve is something to go by if it has made this share of its moves early."""
STEADY = 0.85
"""A curve has not slowed if its later half rises this many times as fast as its first."""
_FEW_POINTS = 10
_ROUNDING = 1e-3
_LARGEST = 1e100


class Finished(NamedTuple):
    """A run that trained to its end."""

    curves: Curves
    merit: float


@dataclass(frozen=True)
class Reading:
    """A value of `metric`, times `factor`, plus `offset`, is on the scale of the merits."""

    metric: str
    factor: float
    offset: float
    keeps_best: bool
    """Whether each score so far is its curve's best value, so that a later fall costs nothing."""
    rungs: tuple[float, ...]
    """The steps at which a curve is read."""
    length: float
    """The last step of the longest training."""
    longest_gap: float
    """The most steps for which a run has reported NaN, and still ended with a score."""
    noise: float
    """The standard deviation of a point about its curve, on the scale of the merits."""
    window: int
    """The most points that a rung's value is the mean of."""

    def reached(self, curve: Curve) -> int:
        """How many rungs `curve` has come to."""
        return bisect_right(self.rungs, next(reversed(curve), -math.inf))

    def values(self, curve: Curve, merit: float | None = None) -> Array:
        """One for each rung, and then the `merit`. They are NaN from the first rung that is not reached.

        A training that has ended sooner than the longest keeps its merit through the later rungs. A rung with
        no number takes the last one before it, or else the first one after it.
        """
        values = np.full(len(self.rungs) + 1, np.nan if merit is None else merit)
        steps = [step for step, value in curve.items() if value is not None]
        merits = [self.factor * value + self.offset for value in curve.values() if value is not None]
        for number, rung in enumerate(self.rungs[: self.reached(curve)] if steps else ()):
            end = max(bisect_right(steps, rung), 1)
            start = end - self._averaged(end)
            values[number] = max(merits[:end]) if self.keeps_best else fmean(merits[start:end])
        return values.clip(-_LARGEST, _LARGEST)

    def noise_at(self, curve: Curve) -> Array:
        """The standard deviation that noise gives each of its `values`."""
        steps = [step for step, value in curve.items() if value is not None]
        counts = [1 if self.keeps_best else self._averaged(bisect_right(steps, rung)) for rung in self.rungs]
        return np.append(self.noise / np.sqrt(counts), 0)

    def _averaged(self, points: int) -> int:
        return max(min(self.window, points // 2), 1)

    def straight_on(self, curve: Curve, step: float) -> float:
        """Where `curve` would end at the pace that it has at `step`, if that has not slowed. Or else -inf."""
        points = [(at, value) for at, value in curve.items() if at <= step and value is not None]
        if len(points) < 3:
            return -math.inf
        (t0, first), (t1, middle), (t2, last) = points[0], points[(len(points) - 1) // 2], points[-1]
        before, pace = self.factor * (middle - first) / (t1 - t0), self.factor * (last - middle) / (t2 - t1)
        if pace < STEADY * before or pace * (t2 - t1) <= 3 * self.noise:
            return -math.inf
        return min(self.factor * last + self.offset + pace * (self.length - t2), _LARGEST)

    def has_diverged(self, curve: Curve) -> bool:
        """Whether it has been NaN for long. That takes longer if it has never had a number."""
        steps = list(curve)
        count = next((n for n, value in enumerate(reversed(curve.values())) if value is not None), len(steps))
        share = 0.3 if count == len(steps) else 0.1
        return count >= 3 and steps[-1] - steps[-count] > max(share * self.length, 2 * self.longest_gap)


def reading_of(finished: Sequence[Finished], metrics: Iterable[str], sign: float) -> Reading | None:
    """How to read the one of `metrics` that tells most of the merits. None if none is known to tell anything.

    Args:
        finished: One or more runs.
        metrics: The names to choose from, the preferred one first.
        sign: That of the campaign's goal.
    """
    related = filter(None, (_related(finished, metric, sign) for metric in metrics))
    return max(related, key=lambda each: each[0], default=(0, None))[1]


def _related(finished: Sequence[Finished], metric: str, sign: float) -> tuple[float, Reading] | None:
    """How closely `metric` is known to follow the merits, and how to read it."""
    curves = [each.curves.get(metric, {}) for each in finished]
    numbers = [np.array([value for value in curve.values() if value is not None]) for curve in curves]
    merits = np.array([each.merit for each, own in zip(finished, numbers, strict=True) if len(own)])
    numbers, merits = (
        [own.clip(-_LARGEST, _LARGEST) for own in numbers if len(own)],
        merits.clip(-_LARGEST, _LARGEST),
    )
    if not numbers or (len(numbers) == 1 and not _levels_off(numbers[0])):
        return None
    is_best = _are_close([(sign * own).max() for own in numbers], merits)
    is_own = is_best or _are_close([sign * own[-1] for own in numbers], merits)
    ends = np.array([own[-1 - len(own) // 10 :].mean() for own in numbers])
    if (line := (math.inf, sign, 0) if is_own else _line(ends, merits)) is None:
        return None
    strength, factor, offset = line
    noise = abs(factor) * float(np.median([_noise(own) for own in numbers]))
    spread = float(merits.std() or np.ptp(numbers[0]) / 3)
    if noise and not spread:
        return None
    noisiness = min(noise / spread, 1e3) if noise else 0
    longest = max(curves, key=lambda curve: max(curve, default=0))
    if not (rungs := _rungs(longest, 2 * (noisiness / TOO_NOISY) ** 2)):
        return None
    gap, window = max(map(_longest_gap, curves)), math.ceil((noisiness / QUIET) ** 2)
    return strength, Reading(metric, factor, offset, is_best, rungs, max(longest), gap, noise, window)


def _are_close(values: Sequence[float], merits: Array) -> bool:
    """A script may print one of the two with fewer digits."""
    return np.allclose(values, merits, rtol=_ROUNDING, atol=0)


def _levels_off(values: Array) -> bool:
    """Whether a curve has made most of its moves in its first quarter, and does not speed up later."""
    moves, quarter = np.diff(values), (len(values) - 1) // 4
    is_early = np.abs(moves[:quarter]).sum() >= EARLY_MOVES * np.abs(moves).sum()
    second, last = abs(moves[quarter : 2 * quarter].sum()), abs(moves[len(moves) - quarter :].sum())
    return bool(is_early and last <= second + 3 * _noise(values))


def _noise(values: Array) -> float:
    """From the median second difference in the last two thirds, which one jump leaves as it is."""
    bends = np.abs(np.diff(values[len(values) // 3 :], 2))
    return float(np.median(bends)) / (0.6745 * math.sqrt(6)) if len(bends) > 1 else 0.0


def _line(ends: Array, merits: Array) -> tuple[float, float, float] | None:
    """The strength, slope and offset of the line from the curves' `ends` to the `merits`, if there is one."""
    spreads = [float(np.ptp(np.quantile(each, [0.2, 0.8]))) for each in (ends, merits)]
    if len(ends) < FEWEST_TO_RELATE or not all(spreads):
        return None
    ranks = [np.searchsorted(np.sort(each), each) for each in (ends, merits)]
    correlation = float(np.corrcoef(ranks[0], ranks[1])[0, 1])
    if abs(correlation) < max(LEAST_CORRELATION, 0.9 * math.sqrt(FEWEST_TO_RELATE / len(ends))):
        return None
    slope = math.copysign(spreads[1] / spreads[0], correlation)
    return abs(correlation), slope, float(np.median(merits) - slope * np.median(ends))


def _rungs(longest: Curve, fewest_points: float) -> tuple[float, ...]:
    """Steps of the longest curve before its last, each about `RUNG_SPACING` times the one before.

    The second has about `fewest_points` up to it, or more.
    """
    steps, every = [step for step in lasting_steps(longest) if step > 0], list(longest)
    if len(steps) < 2 or fewest_points >= len(every):
        return ()
    earliest = max(FIRST_RUNG * steps[-1], every[int(fewest_points / RUNG_SPACING)])
    skipped = int(len(steps) > _FEW_POINTS)  # a first point often says more of the start than of the training
    first, last = steps[min(max(bisect_left(steps, earliest), skipped), len(steps) - 2)], steps[-1]
    count = max(round(math.log(last / first) / math.log(RUNG_SPACING)), 1)
    aims = np.geomspace(first, last, count + 1)[:-1]
    nearest = np.abs(np.array(steps[:-1]) - aims[:, None]).argmin(axis=1)
    return tuple(steps[index] for index in np.unique(nearest))


def _longest_gap(curve: Curve) -> float:
    stretches = (list(steps) for is_gap, steps in groupby(curve, lambda s: curve[s] is None) if is_gap)
    return max((steps[-1] - steps[0] for steps in stretches), default=0)
