"""A chart as data. `templates/charts.html` draws it in SVG, and the style sheet gives it size and colour."""

from collections.abc import Sequence
from typing import NamedTuple

from branchwork.report.axes import Axis
from branchwork.report.wording import number
from branchwork.search.history import History

TONES = 8
"""How many colours the style sheet has for traces and other series."""


class Marker(NamedTuple):
    """How an experiment looks in every chart."""

    id: str
    tone: int
    status: str
    hint: str
    leads: bool
    """Whether it is the winner, or the best while there is none."""


class Dot(NamedTuple):
    x: float
    y: float | None
    marker: Marker


class Span(NamedTuple):
    start: float
    end: float
    y: int
    marker: Marker


class Line(NamedTuple):
    name: str
    tone: int
    points: Sequence[tuple[float, float]]


class Chart(NamedTuple):
    x: Axis
    y: Axis
    lines: Sequence[Line] = ()
    dots: Sequence[Dot] = ()
    spans: Sequence[Span] = ()

    def outline(self, line: Line) -> str:
        """The `points` of an SVG polyline in a box of 100 by 100."""
        return " ".join(f"{self.x.place(x):.2f},{100 - self.y.place(y):.2f}" for x, y in line.points)


def leader(history: History) -> str | None:
    """The experiment that the report is about: the winner, or the best while there is none."""
    if history.chosen:
        return history.chosen.winner
    return history.best.id if history.best else None


def marker_of(history: History, id: str) -> Marker:
    trace, experiment = history.proposals[id].trace, history.experiments.get(id)
    status = experiment.result.status if experiment else "unfinished"
    score = number(experiment.result.score) if experiment else ""
    hint = " · ".join(filter(None, (id, f"trace {trace}", status, score)))
    return Marker(id, trace % TONES, status, hint, leads=id == leader(history))


def staircase(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """A line that holds each value until the next."""
    corners = list(points[:1])
    for x, y in points[1:]:
        corners += [(x, corners[-1][1]), (x, y)]
    return corners
