"""Training curves that run on from one experiment into the next."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from branchwork.report.axes import linear
from branchwork.report.charts import TONES, Chart, Line

Row = TypeVar("Row")


def training_curve(logs: Mapping[str, Sequence[Row]], x: str, y: str, value: Callable[[Row], float]) -> Chart:
    """A line for each experiment's log, which starts where the one before it ended."""
    points: list[tuple[float, float]] = []
    lines: list[Line] = []
    for id, log in logs.items():
        own = list(enumerate(map(value, log), start=len(points) + 1))
        lines.append(Line(id, len(lines) % TONES, [*points[-1:], *own]))
        points += own
    steps, values = zip(*points, strict=True)
    return Chart(linear(x, steps, whole=True), linear(y, values), lines)
