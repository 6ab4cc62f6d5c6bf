"""Numbers, params and ledger entries in words, the same in the terminal, the logs and the report."""

import json
from collections.abc import Mapping
from itertools import islice

from branchwork.config.campaign import Budget, Search
from branchwork.config.space import Params
from branchwork.ledger.events import (
    Chosen,
    Estimate,
    Event,
    Freed,
    Opened,
    Proposed,
    Recorded,
    Stopped,
    Tested,
)
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.runtime.disks import spell_bytes


def number(value: float | None, sign: str = "") -> str:
    """To four figures, except that 12345 is easier to read than 1.234e+04."""
    if value is None:
        return ""
    return f"{value:{sign}.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:{sign}.4g}"


def interval(estimate: Estimate, sign: str = "") -> str:
    return "" if estimate.low is None else f"[{number(estimate.low, sign)}, {number(estimate.high, sign)}]"


def value_text(value: object) -> str:
    if isinstance(value, float):
        return number(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def params_text(params: Params) -> str:
    return " ".join(f"{name}={value_text(value)}" for name, value in params.items())


def experiments_text(count: int) -> str:
    return "1 experiment" if count == 1 else f"{count:,} experiments"


def budget_text(budget: Budget) -> str:
    limits = (
        experiments_text(budget.experiments) if budget.experiments else None,
        budget.time,
        f"{budget.tokens:,} tokens" if budget.tokens else None,
        f"a cost of {budget.cost:g}" if budget.cost else None,
    )
    return " or ".join(limit for limit in limits if limit) or "no limit"


def search_text(search: Search) -> str:
    """Such as `3 traces, round-robin, 20% for merges`."""
    if search.strategy_kind != "traces":
        return search.strategy_kind
    scheduler = "round-robin" if search.scheduler.kind == "auto" else search.scheduler.kind
    return f"{search.fixed_traces} traces, {scheduler}, {search.merge_share:.0%} for merges"


def counts_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in counts.items())


def error_summary(error: str) -> str:
    """The cause and the log's last line, which is where most programs say what went wrong."""
    cause, *tail = error.splitlines()
    return f"{cause}: {tail[-1].strip()}" if tail else cause


def breach_text(history: History, experiment: Experiment) -> str:
    """Such as `breaks the constraint on latency_ms (7.2)`; empty if it keeps them all."""
    metrics = experiment.result.metrics
    found = [
        f"{name} ({number(metrics.get(name)) or 'not reported'})" for name in history.broken_by(experiment)
    ]
    return f"breaks the constraint on {' and '.join(found)}" if found else ""


def stop_text(stop: Stopped) -> str:
    """Why an experiment was stopped early."""
    return (
        f"at step {number(stop.step)} with {number(stop.value) or 'NaN'}, where {number(stop.bar)} was needed"
    )


def narrate(history: History, event: Event) -> str | None:
    """One line of progress, for an entry that `history` has just taken."""
    match event:
        case Opened():
            campaign, verb = history.campaign, "starting over" if event.fresh else "starting"
            resuming = f"resuming after {experiments_text(len(history.experiments))}"
            doing = resuming if history.proposals else verb
            data = f", on {counts_text(event.counts)} items" if event.counts else ""
            return f"{campaign.name}: {doing}, with a budget of {budget_text(campaign.budget)}{data}"
        case Proposed(rerun_of=str()):
            return f"{event.id} started   as a {event.source}"
        case Proposed() if not history.inherits:
            return f"{event.id} started   {params_text(event.params)}".rstrip()
        case Proposed():
            origin = f"from {' + '.join(event.parents)}" if event.parents else "as a root"
            return (
                f"{event.id} started   on trace {event.trace} {origin}  {params_text(event.params)}".rstrip()
            )
        case Recorded() if event.id in history.reruns:
            return f"{event.id} {rerun_text(history, event.id)}"
        case Recorded(status="stopped"):
            return f"{event.id} stopped   {stop_text(history.stops[event.id])}"
        case Recorded():
            gain = f" ({number(event.gain.mean, '+')})" if event.gain else ""
            outcome = error_summary(event.error) if event.error else f"score {number(event.score)}{gain}"
            metrics = params_text(dict(islice(event.metrics.items(), 4)))
            breach = breach_text(history, history.experiments[event.id])
            if history.inherits or event.error:
                return f"{event.id} {event.status:9} {outcome}  {breach or metrics}".rstrip()
            lead = "new best" if history.best is history.experiments[event.id] else ""
            parts = (
                f"{event.id} scored    {number(event.score)}",
                params_text(history.proposals[event.id].params),
            )
            return "  ".join(filter(None, (*parts, breach or metrics, lead)))
        case Freed():
            which = ", ".join(event.experiments) if len(event.experiments) < 9 else len(event.experiments)
            return f"checkpoints pruned: {which}; {spell_bytes(event.size)} freed"
        case Chosen() if not event.scores:
            return f"{event.winner} wins, with the best validation score"
        case Chosen():
            scores = ", ".join(f"{id} {number(score)}" for id, score in event.scores.items())
            return f"{event.winner} wins the second validation ({scores})"
        case Tested():
            verb = "tested   " if history.final_test == "held-out" else "has the validation"
            return f"{event.winner} {verb} score {number(event.score.mean)} {interval(event.score)}".rstrip()
    return None


def rerun_text(history: History, id: str) -> str:
    """A recorded rerun's score beside the original's, or a repeat's beside the mean."""
    rerun = history.records[id]
    original = history.experiments[str(rerun.proposal.rerun_of)]
    now, then = (
        f"failed ({error_summary(each.error)})" if each.error else f"scored {number(each.score)}"
        for each in (rerun.result, original.result)
    )
    if rerun.proposal.repeat:
        return f"{now}, and the mean of {original.id} is now {number(original.score)}"
    gain = rerun.result.gain
    same = gain.mean == 0 if gain else rerun.merit is None and original.merit is None
    code = "" if rerun.code == original.code else ", under other code"
    return f"{now}, and {original.id} {then}{code}: {'reproduced' if same else 'not reproduced'}"
