"""The table of experiments: its columns, and each cell as it is shown and as it sorts."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple

from branchwork.charts import Marker
from branchwork.config.units import spell_seconds
from branchwork.ledger.events import Proposed, Recorded
from branchwork.ledger.history import History
from branchwork.ledger.runs import spans_a_change
from branchwork.report.curves import in_order_of_interest
from branchwork.report.markers import handicap
from branchwork.report.parts.answer import verdict_on
from branchwork.report.wording import continuation_text, interval, number, stop_text, value_text

_MOST_METRICS = 8


class Cell(NamedTuple):
    text: str = ""
    number: float | None = None
    verdict: str = ""
    hint: str = ""


class Column(NamedTuple):
    key: str
    """Unique, where a parameter and a metric may share a title."""
    title: str
    cell: Callable[[Proposed, Recorded | None], Cell]


class Row(NamedTuple):
    marker: Marker
    cells: list[Cell]
    parents: tuple[str, ...]
    error: str | None
    note: str
    """Why it cannot win, or was stopped."""


class Table(NamedTuple):
    columns: list[Column]
    rows: list[Row]


def columns_of(history: History) -> list[Column]:
    """After the first two, `id` and `status`, a column that would be empty or say nothing is left out."""
    results = [experiment.result for experiment in history.records.values()]
    params = dict.fromkeys(
        chain(history.campaign.space, *(each.params for each in history.proposals.values()))
    )
    metrics = in_order_of_interest(history, chain.from_iterable(result.metrics for result in results))
    builds_on = history.inherits and any(each.parents for each in history.proposals.values())
    own: dict[str, Callable[[Proposed, Recorded | None], Cell]] = {
        "id": lambda proposal, _: Cell(proposal.id, int((proposal.rerun_of or proposal.id)[1:])),
        "status": lambda _, result: Cell(result.status if result else "unfinished"),
        "score": lambda _, result: _value(result.score) if result and result.score is not None else Cell(),
    }
    if builds_on:
        own["gain"] = _gain
        own["trace"] = lambda proposal, _: _value(proposal.trace)
        own["parents"] = lambda proposal, _: Cell(" + ".join(proposal.parents))
    if history.repeats:
        own["runs"] = partial(_runs, history)
    columns = [Column(key, key, cell) for key, cell in own.items()]
    columns += [Column(f"params.{name}", name, partial(_param, name)) for name in params]
    columns += [Column(f"metrics.{name}", name, partial(_metric, name)) for name in metrics[:_MOST_METRICS]]
    if any(result.tokens for result in results):
        columns.append(
            Column("tokens", "tokens", lambda _, result: _value(result.tokens) if result else Cell())
        )
    if any(result.cost for result in results):
        columns.append(Column("cost", "cost", lambda _, result: _value(result.cost) if result else Cell()))
    if spans_a_change(history):
        columns.append(Column("code", "code version", partial(_version, history)))
    return [*columns, Column("time", "time", _time), Column("source", "proposed by", _source)]


def table_of(history: History, columns: list[Column], markers: Iterable[Marker]) -> Table:
    rows = []
    for marker in markers:
        proposal, recorded = history.proposal(marker.id), history.records.get(marker.id)
        result = recorded.result if recorded else None
        cells = [column.cell(proposal, result) for column in columns]
        rows.append(
            Row(
                marker, cells, proposal.parents, result.error if result else None, note_on(history, marker.id)
            )
        )
    return Table(columns, rows)


def note_on(history: History, id: str) -> str:
    """Sentences on what an experiment continues, and why it was stopped or cannot win, or else nothing."""
    origin, successor = continuation_text(history, id), history.continued.get(id)
    sentences = (
        origin and f"It {origin}.",
        _outcome_note(history, id),
        successor and f"It was taken up again as {successor}.",
    )
    return " ".join(filter(None, sentences))


def _outcome_note(history: History, id: str) -> str:
    if id in history.given_up:
        return "It was given up."
    recorded = history.records.get(id)
    if recorded and recorded.result.status == "stopped" and id in history.stops:
        return f"It was stopped {stop_text(history.stops[id])}."
    why_not = handicap(history, recorded) if recorded else ""
    return f"It cannot win, since it {why_not}." if why_not else ""


def sorted_ids(history: History, ids: Iterable[str], column: Column, *, descending: bool) -> list[str]:
    """Numbers, then text, then blanks, in either direction."""
    results = {id: experiment.result for id, experiment in history.records.items()}
    cells = {id: column.cell(history.proposal(id), results.get(id)) for id in ids}
    ids = sorted(cells, key=lambda id: (cells[id].number or 0, cells[id].text), reverse=descending)
    return sorted(ids, key=lambda id: (not cells[id].text, cells[id].number is None))


def _value(value: object) -> Cell:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return Cell(value_text(value), value if is_number and isinstance(value, int | float) else None)


def _param(name: str, proposal: Proposed, _: Recorded | None) -> Cell:
    return _value(proposal.params[name]) if name in proposal.params else Cell()


def _metric(name: str, _: Proposed, result: Recorded | None) -> Cell:
    return _value(result.metrics[name]) if result and name in result.metrics else Cell()


def _gain(_: Proposed, result: Recorded | None) -> Cell:
    if result is None or (gain := result.gain) is None:
        return Cell()
    text = number(gain.mean, "+") + ("" if result.paired else " unpaired")
    return Cell(text, gain.mean, verdict_on(gain), interval(gain, "+") or "too few scores for an interval")


def _version(history: History, proposal: Proposed, _: Recorded | None) -> Cell:
    if (recorded := history.records.get(proposal.id)) is None or recorded.merit is None:
        return Cell()
    return _value(history.versions.number(recorded.code))._replace(hint=recorded.code)


def _runs(history: History, proposal: Proposed, _: Recorded | None) -> Cell:
    return _value(len(recorded.runs)) if (recorded := history.records.get(proposal.id)) else Cell()


def _time(_: Proposed, result: Recorded | None) -> Cell:
    if result is None:
        return Cell()
    seconds = result.seconds
    return Cell(f"{seconds:.2g}s" if 0.01 <= seconds < 9.5 else spell_seconds(seconds), seconds)


def _source(proposal: Proposed, _: Recorded | None) -> Cell:
    return Cell(proposal.source)
