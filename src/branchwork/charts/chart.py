"""A chart as data: two axes, and the lines, dots and bars between them."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from branchwork.charts.axes import Axis, linear, logarithmic

PALETTE = (
    ("#2b6cd4", "#6ba2f5"),
    ("#d4720c", "#f0a04b"),
    ("#0f917d", "#3fc4ad"),
    ("#c2478f", "#ec83bd"),
    ("#7857d1", "#ab93f2"),
    ("#7f8c14", "#bac74e"),
    ("#93583a", "#cb9777"),
    ("#5c7285", "#9db1c2"),
)
"""Each tone on a light and on a dark ground. The first three stay apart under common colour blindness."""
TONES = len(PALETTE)
_MOST_POINTS = 400
"""Drawn for one line. A longer one keeps the lowest and the highest point of each stretch."""

Point = tuple[float, float]


class Marker(NamedTuple):
    """How a dot or a bar looks, and where it leads."""

    id: str
    tone: int
    status: str = "accepted"
    """Its CSS class: `accepted` is solid, `rejected` hollow, `stopped` a square, `failed` a cross."""
    hint: str = ""
    leads: bool = False
    """Whether it has a ring around it, as the winner does."""
    link: str = ""
    faint: bool = False
    """Whether it is small and grey, as background to the others."""


class Dot(NamedTuple):
    x: float
    y: float | None
    marker: Marker


class Bar(NamedTuple):
    """A horizontal bar in row `y`."""

    start: float
    end: float
    y: int
    marker: Marker


class Line(NamedTuple):
    name: str
    tone: int
    """Any whole number. After `TONES` of them the colours repeat, with dashes."""
    points: Sequence[tuple[float, float | None]]
    """A `y` that is None or not finite leaves a gap."""
    band: Sequence[tuple[float, float, float]] = ()
    """A shaded area around it, as `(x, low, high)`."""
    faint: bool = False
    """Whether it is only background to the other lines, and so has no place in the legend."""


class Chart(NamedTuple):
    x: Axis
    y: Axis
    lines: Sequence[Line] = ()
    dots: Sequence[Dot] = ()
    spans: Sequence[Bar] = ()
    title: str = ""

    def outlines(self, line: Line, width: float = 100, height: float = 100) -> Iterator[str]:
        """The `points` of an SVG polyline for each unbroken part of `line`, in a box of that size."""
        for drawable, run in groupby(_thinned(line.points), lambda point: _is_finite(point[1])):
            if drawable:
                points = [(x, y) for x, y in run if y is not None]
                yield self._placed(points * 2 if len(points) == 1 else points, width, height)

    def area(self, line: Line, width: float = 100, height: float = 100) -> str:
        """The `points` of the SVG polygon that is the band of `line`."""
        band = [each for each in line.band if all(map(math.isfinite, each))]
        edge = [(x, low) for x, low, _ in band] + [(x, high) for x, _, high in reversed(band)]
        return self._placed(edge, width, height)

    def _placed(self, points: Sequence[Point], width: float, height: float) -> str:
        across, up = self.x.place, self.y.place
        return " ".join(
            f"{across(x) * width / 100:.2f},{(100 - up(y)) * height / 100:.2f}" for x, y in points
        )


def line_chart(
    x: str, y: str, lines: Sequence[Line], *, log_x: bool = False, log_y: bool = False, title: str = ""
) -> Chart:
    """A chart whose axes span its lines and their bands.

    Args:
        x: The title of the horizontal axis.
        y: The title of the vertical axis.
        lines: What to draw. The first lies on top.
        log_x: Whether the horizontal axis is logarithmic. It stays linear if a value is 0 or less.
        log_y: The same for the vertical axis.
        title: Tells the chart from others in one figure.
    """
    across = [point[0] for line in lines for point in (*line.points, *line.band)]
    up = [value for line in lines for point in (*line.points, *line.band) for value in point[1:]]
    return Chart(_spanning(x, across, log_x), _spanning(y, up, log_y), lines, title=title)


def staircase(points: Sequence[Point]) -> list[Point]:
    """A line that holds each value until the next."""
    corners = list(points[:1])
    for x, y in points[1:]:
        corners += [(x, corners[-1][1]), (x, y)]
    return corners


def _spanning(title: str, values: Sequence[float | None], log: bool) -> Axis:
    finite = [float(value) for value in values if value is not None and math.isfinite(value)] or [0]
    scale = logarithmic if log and min(finite) > 0 else linear
    return scale(title, (min(finite), max(finite)), whole=all(value % 1 == 0 for value in finite))


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _thinned(points: Sequence[tuple[float, float | None]]) -> Sequence[tuple[float, float | None]]:
    if len(points) <= _MOST_POINTS:
        return points
    stride, kept = math.ceil(2 * len(points) / _MOST_POINTS), {0, len(points) - 1}
    for start in range(0, len(points), stride):
        stretch = [(n, y) for n, (_, y) in enumerate(points[start : start + stride], start) if _is_finite(y)]
        kept |= {pick(stretch, key=itemgetter(1))[0] for pick in (min, max)} if stretch else {start}
    return [points[n] for n in sorted(kept)]
