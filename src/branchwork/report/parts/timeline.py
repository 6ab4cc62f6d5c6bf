"""When each experiment was in flight."""

from branchwork.report.axes import categorical, running_time
from branchwork.report.charts import Chart, Span, marker_of
from branchwork.search.history import History


def timeline_of(history: History) -> Chart:
    """The ledger does not name slots, so each experiment is drawn in the first that was free."""
    free_from: list[float] = []
    spans = []
    for id in history.proposals:
        experiment = history.experiments.get(id)
        start, end = (experiment.started, experiment.ended) if experiment else (history.in_flight[id], None)
        slot = next((slot for slot, time in enumerate(free_from) if time <= start), len(free_from))
        free_from[slot : slot + 1] = [float("inf") if end is None else end]
        spans.append(Span(start, history.clock if end is None else end, slot, marker_of(history, id)))
    slots = categorical("", [f"slot {slot + 1}" for slot in range(len(free_from))])
    return Chart(running_time(history.clock), slots.flipped(), spans=spans)
