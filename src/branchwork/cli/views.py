"""A campaign's status, ledger and curves as terminal tables."""

from collections.abc import Mapping, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from branchwork.charts import linear
from branchwork.cli.output import plain, table
from branchwork.config.units import spell_seconds
from branchwork.ledger.experiments import by_standing
from branchwork.ledger.history import History
from branchwork.report.curves import in_order_of_interest
from branchwork.report.jobs import LEFT_BEHIND, WITHOUT_THE_QUEUE, job_name, job_state
from branchwork.report.markers import handicap
from branchwork.report.outlook import rough_duration
from branchwork.report.status import Status
from branchwork.report.wording import (
    budget_text,
    continuation_text,
    error_summary,
    failures_text,
    interval,
    number,
    params_text,
    score_text,
    start_text,
    steps_text,
    stop_text,
    tied_text,
    value_text,
)
from branchwork.store.progress import Curves

_BLOCKS, _SPARKLINE_WIDTH = "▁▂▃▄▅▆▇█", 24
_LABEL_WIDTH = 11

STYLES = {
    "accepted": "green",
    "finished": "green",
    "running": "cyan",
    "open": "cyan",
    "new best": "green",
    "scored": "",
    "pending": "cyan",
    "rejected": "dim",
    "interrupted": "yellow",
    "stopped": "yellow",
    "failed": "red",
}


def styled(word: str) -> Text:
    return Text(word, STYLES[word])


def status_view(status: Status) -> RenderableType:
    facts = {
        "Driver": status.driver,
        "Reason": status.reason,
        "Budget": f"{budget_text(status.budget)}; ran for {spell_seconds(status.seconds)}",
        "Spent": status.budget.steps and steps_text(status.steps, status.budget.steps),
        "Time left": status.seconds_left
        and f"about {rough_duration(status.seconds_left)}"
        + ("" if status.is_live else ", once resumed")
        + WITHOUT_THE_QUEUE * bool(status.jobs_waiting),
        "Tokens": status.tokens
        and f"{status.tokens:,}" + (f", at a cost of {number(status.cost)}" if status.cost else ""),
        "Recorded": f"{status.accepted + status.rejected} scored, {status.failed} failed"
        + (f", {status.stopped} stopped early" if status.stopped else "")
        + (f", {status.pending} with a gain that is not yet confirmed" if status.pending else "")
        + (f", {status.given_up} given up" if status.given_up else ""),
        "Learned": status.learned_from and f"from {', '.join(status.learned_from)}",
        "In flight": " ".join(status.in_flight),
        "Jobs": _jobs_text(status),
        "Best": not status.winner
        and status.best
        and f"{status.best}, {number(status.best_score)} on validation",
        "Code": status.code_changes
        and f"changed before {', '.join(status.code_changes)}; earlier scores do not count toward the winner",
        "Pareto": " ".join(status.pareto),
        "Winner": status.winner and f"{status.winner}  {params_text(status.params or {})}",
        "Score": status.winner and status.score and score_text(status.score, confirmed=status.confirmed),
        "Failures": status.winner and failures_text(status.failed_runs),
        "Tied": tied_text(status.tied),
        "Start": status.start and start_text(status.start, status.winner, status.beats_start),
        "Note": f"\n{'':{_LABEL_WIDTH}}".join(status.caveats),
        "Test looks": status.has_test_split and status.test_looks,
        "Advice": status.advice,
        "Report": status.report,
    }
    lines = [
        Text.assemble((f"{label:{_LABEL_WIDTH}}", "dim"), plain(fact))
        for label, fact in facts.items()
        if fact
    ]
    return Group(Text.assemble((status.name, "bold"), " ", styled(status.state)), *lines, *_test_view(status))


def _jobs_text(status: Status) -> str:
    """A line for each job, indented to follow a label."""
    lines = [f"{job.experiment} {job.stage}: {job_name(job)}, {job_state(job)}" for job in status.jobs]
    return f"\n{'':{_LABEL_WIDTH}}".join([LEFT_BEHIND, *lines] if lines and not status.is_live else lines)


def _test_view(status: Status) -> list[RenderableType]:
    if status.test is None:
        return []
    split = "self-scored " * status.scores_itself + ("test" if status.has_test_split else "validation")
    columns = [
        f"{split} ({'higher' if status.goal == 'maximize' else 'lower'} is better)",
        "score",
        "95% interval",
    ]
    rows = [[f"{status.winner} (winner)", number(status.test.mean), interval(status.test)]]
    for name, baseline in status.baselines.items():
        score, gain = baseline.score, baseline.gain
        spread = interval(gain, "+") + ("" if baseline.paired else " unpaired")
        rows.append([name, number(score.mean), interval(score), number(gain.mean, "+"), spread])
    return ["", table([*columns, "winner's gain", "95% interval"] if status.baselines else columns, rows)]


def ledger_view(history: History, running: Mapping[str, Mapping[str, float]]) -> RenderableType:
    """`running` has the metrics so far of each experiment in flight that is to be shown."""
    columns = ["id", "trace", "parents", "status", "score", "runs", "params", "metrics", "error", "note"]
    rows, standings = [], _standings(history)
    for id in (*history.records, *running):
        proposal, recorded = history.proposal(id), history.records.get(id)
        metrics = recorded.result.metrics if recorded else running[id]
        error = recorded.result.error if recorded else None
        rows.append(
            [
                id,
                proposal.trace,
                " ".join(proposal.parents),
                styled(standings.get(id, "running")),
                number(recorded.result.score if recorded else None),
                len(recorded.runs) if recorded else "",
                params_text(proposal.params),
                params_text({name: metrics[name] for name in in_order_of_interest(history, metrics)}),
                error_summary(error) if error else recorded and handicap(history, recorded),
                "; ".join(filter(None, (continuation_text(history, id), _stop_note(history, id)))),
            ]
        )
    unused = set() if history.inherits else {"trace", "parents"}
    unused |= {name for name in ("metrics", "note") if not any(row[columns.index(name)] for row in rows)}
    unused |= set() if history.repeats else {"runs"}
    shown = [position for position, column in enumerate(columns) if column not in unused]
    return table([columns[at] for at in shown], ([row[at] for at in shown] for row in rows))


def _stop_note(history: History, id: str) -> str:
    recorded = history.records.get(id)
    was_stopped = recorded and recorded.result.status == "stopped" and id in history.stops
    return f"stopped {stop_text(history.stops[id])}" if was_stopped else ""


def _standings(history: History) -> dict[str, str]:
    """Where nothing inherits, no experiment is built on, so none is called accepted or rejected."""
    standings: dict[str, str] = {id: each.result.status for id, each in history.records.items()}
    if not history.inherits:
        best = None
        for id, each in history.records.items():
            if (
                id in history.experiments
                and history.can_win(each)
                and (not best or by_standing(each) > by_standing(best))
            ):
                best, standings[id] = each, "new best"
            elif each.merit is not None:
                standings[id] = "scored"
    return standings


def curves_view(curves: Mapping[str, Curves]) -> RenderableType:
    """A line for each metric of each experiment."""
    rows = []
    for id, own in curves.items():
        for name, curve in own.items():
            values, (step, last) = list(curve.values()), next(reversed(curve.items()))
            finite = [value for value in values if value is not None]
            ends = [number(pick(finite, default=None)) for pick in (min, max)]
            rows.append([id, name, value_text(step), number(last) or "not finite", *ends, _sparkline(values)])
    return table(["id", "metric", "step", "latest", "lowest", "highest", "curve"], rows)


def _sparkline(values: Sequence[float | None]) -> str:
    count = min(len(values), _SPARKLINE_WIDTH)
    shown = [values[n * (len(values) - 1) // max(count - 1, 1)] for n in range(count)]
    height = linear("", [value for value in shown if value is not None] or [0]).place
    return "".join(
        " " if value is None else _BLOCKS[int(height(value) * len(_BLOCKS) / 100)] for value in shown
    )
