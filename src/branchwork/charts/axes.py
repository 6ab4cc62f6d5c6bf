"""Where a value lies along a chart's side, in percent of its length, and the ticks that say so."""

import math
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from branchwork.config.units import spell_seconds

_MOST_STEPS = 5
"""Between ticks, so that their labels fit side by side on a phone."""
_MARGIN = 4
"""Percent left free at each end, so that no mark touches the frame."""
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200)
_DAY = 86400


class Tick(NamedTuple):
    at: float
    label: str


class Axis(NamedTuple):
    title: str
    place: Callable[[Any], float]
    ticks: Sequence[Tick]

    def flipped(self) -> "Axis":
        ticks = [Tick(100 - at, label) for at, label in self.ticks]
        return Axis(self.title, lambda value: 100 - self.place(value), ticks)


def linear(title: str, values: Collection[float], *, whole: bool = False) -> Axis:
    """Spans `values`. With `whole`, no tick falls between two whole numbers."""
    low, high = float(min(values)), float(max(values))
    if low == high:
        return Axis(title, lambda _: 50, [Tick(50, f"{low:.6g}")])
    shrink = 0.5 if math.isinf(high - low) else 1
    start, length = low * shrink, high * shrink - low * shrink

    def place(value: float | Decimal) -> float:
        return _inset((float(value) * shrink - start) / length)

    return Axis(title, place, [Tick(place(tick), _label(tick)) for tick in _round_numbers(values, whole)])


def logarithmic(title: str, values: Collection[float], *, whole: bool = False) -> Axis:
    """A logarithmic axis for values above 0. Over a narrow range the ticks are those of a linear axis."""
    low, high = math.log10(min(values)), math.log10(max(values))
    if low == high:
        return linear(title, values)

    def place(value: float | Decimal) -> float:
        return _inset((math.log10(value) - low) / (high - low))

    powers = range(math.floor(low), math.floor(high) + 1, math.ceil((high - low) / _MOST_STEPS))
    factors = (1, 2, 5) if high - low < 2 else (1,)
    ticks = [factor * Decimal(10) ** power for power in powers for factor in factors]
    ticks = [tick for tick in ticks if max(min(values), whole) <= float(tick) <= max(values)]
    if len(ticks) < 2:
        ticks = _round_numbers(values, whole)
    return Axis(f"{title} (log scale)", place, [Tick(place(tick), _label(tick)) for tick in ticks])


def running_time(end: float, start: float = 0) -> Axis:
    """Seconds from `start` to `end`."""
    end = max(end, start + 1)
    least = (end - start) / _MOST_STEPS
    step = next((step for step in _ROUND_SECONDS if step >= least), _DAY * math.ceil(least / _DAY))

    def place(seconds: float) -> float:
        return 100 * (seconds - start) / (end - start)

    marked = range(math.ceil(start / step) * step, int(end) + 1, step)
    return Axis("running time", place, [Tick(place(at), spell_seconds(at)) for at in marked])


def categorical(title: str, labels: Sequence[str]) -> Axis:
    """Places an index into `labels`. Of many labels, evenly spaced ones are shown."""

    def place(index: float) -> float:
        return 100 * (index + 0.5) / len(labels)

    shown = range(0, len(labels), math.ceil(len(labels) / 8))
    return Axis(title, place, [Tick(place(index), labels[index]) for index in shown])


def _inset(share: float) -> float:
    return _MARGIN + share * (100 - 2 * _MARGIN)


def _ends(values: Collection[float]) -> tuple[Decimal, Decimal]:
    """Decimals neither overflow nor turn the tick 0.3 into 0.30000000000000004."""
    return Decimal(str(float(min(values)))), Decimal(str(float(max(values))))


def _round_numbers(values: Collection[float], whole: bool) -> list[Decimal]:
    """Within the range of `values`, a step of 1, 2 or 5 times a power of ten apart."""
    low, high = _ends(values)
    least = max((high - low) / _MOST_STEPS, Decimal(whole))
    power = Decimal(10) ** least.adjusted()
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _label(tick: Decimal) -> str:
    tick = tick.normalize()
    return f"{tick:,f}" if -4 < tick.adjusted() < 6 else f"{tick:e}".replace("e+", "e")
