"""Learning curves: a chart for each metric, with a line for each of the experiments that matter most."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from branchwork.charts import Chart, Dot, Line, Marker, line_chart
from branchwork.ledger.history import History
from branchwork.report.curves import in_order_of_interest
from branchwork.report.markers import Markers, evenly, leader
from branchwork.report.parts.artifacts import Artifacts
from branchwork.store.progress import Curves

_BEST, _IN_FLIGHT, _OTHERS = 3, 5, 24
_MOST_CHARTS = 6


class Learning(NamedTuple):
    charts: list[Chart]
    lines: list[Line]
    """One for each experiment that is drawn, for the legend."""
    left_out: list[str]
    """The metrics that have no chart."""
    stopped: bool
    """Whether one of the lines is that of an experiment that was stopped early."""


def learning_of(history: History, artifacts: Artifacts, markers: Markers) -> Learning | None:
    best = dict.fromkeys(filter(None, (leader(history), *(each.id for each in history.top(_BEST)))))
    named = [id for id in (*islice(best, _BEST), *islice(history.in_flight, _IN_FLIGHT)) if id in markers]
    others = evenly([id for id in markers if id not in named], _OTHERS)
    curves = {id: own for id, own in artifacts.curves([*named, *others]).items() if _is_a_curve(own)}
    if not curves:
        return None
    styles = {
        id: Line(f"{id}, in flight" if id in history.in_flight else id, tone, (), faint=id not in named)
        for tone, id in enumerate(curves)
    }
    ends = {id: _end_of(markers[id], line) for id, line in styles.items()}
    metrics = in_order_of_interest(history, (name for own in curves.values() for name in own))
    return Learning(
        [curve_chart(name, curves, styles, ends) for name in metrics[:_MOST_CHARTS]],
        list(styles.values()),
        metrics[_MOST_CHARTS:],
        any(markers[id].status == "stopped" for id in curves),
    )


def curve_chart(
    metric: str,
    curves: Mapping[str, Curves],
    styles: Mapping[str, Line],
    ends: Mapping[str, Marker] | None = None,
) -> Chart:
    """A line in the style `styles[KEY]` for each `curves[KEY]` that has the metric, ending in `ends[KEY]`."""
    points = {key: list(own[metric].items()) for key, own in curves.items() if metric in own}
    drawn = {key: [(x, y) for x, y in own if y is not None] for key, own in points.items()}
    values = [y for own in drawn.values() for _, y in own]
    lines = [styles[key]._replace(points=own) for key, own in points.items()]
    spans_decades = bool(values) and 0 < 100 * min(values) < max(values) and max(values) > 1
    dots = [Dot(*own[-1], ends[key]) for key, own in reversed(drawn.items()) if ends and own]
    return line_chart("step", metric, lines, log_y=spans_decades)._replace(dots=dots)


def _is_a_curve(curves: Curves) -> bool:
    return any(len(curve) > 1 for curve in curves.values())


def _end_of(marker: Marker, line: Line) -> Marker:
    return marker._replace(tone=line.tone, leads=False, faint=line.faint)
