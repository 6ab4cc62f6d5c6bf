"""When each experiment was in flight."""

import math
from datetime import UTC, datetime

from branchwork.report.axes import categorical, running_time
from branchwork.report.charts import Chart, Span, marker_of
from branchwork.search.history import History


def timeline_of(history: History, *, running: bool = False) -> Chart:
    """The ledger does not name slots, so each experiment is drawn in the first that was free."""
    now = history.clock
    if running and history.last:
        now += max((datetime.now(UTC) - history.last.time).total_seconds(), 0)
    free_from: list[float] = []
    spans = []
    for id in history.proposals:
        recorded = history.experiments.get(id)
        start, end = (recorded.started, recorded.ended) if recorded else (history.in_flight[id], math.inf)
        slot = next((slot for slot, time in enumerate(free_from) if time <= start), len(free_from))
        free_from[slot : slot + 1] = [end]
        spans.append(Span(start, min(end, now), slot, marker_of(history, id)))
    slots = categorical("", [f"slot {slot + 1}" for slot in range(len(free_from))])
    return Chart(running_time(now), slots.flipped(), spans=spans)
