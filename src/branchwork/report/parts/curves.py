"""Training curves that run on from one experiment into the next."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from branchwork.charts import TONES, Chart, Line, linear

Row = TypeVar("Row")


def training_curve(
    logs: Mapping[str, Sequence[Row]], x: str, y: str, value: Callable[[Row], float | None]
) -> Chart:
    """A line for each experiment's log, which starts where the one before it ended. None is no point."""
    points: list[tuple[float, float]] = []
    lines: list[Line] = []
    done = 0
    for id, log in logs.items():
        own = [(step, one) for step, one in enumerate(map(value, log), start=done + 1) if one is not None]
        done += len(log)
        if own:
            lines.append(Line(id, len(lines) % TONES, [*points[-1:], *own]))
        points += own
    steps, values = zip(*points, strict=True)
    return Chart(linear(x, steps, whole=True), linear(y, values), lines)
