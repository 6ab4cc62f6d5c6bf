"""Numbers, params and ledger entries in words, the same in the terminal, the logs and the report."""

import json

from branchwork.config.campaign import Budget
from branchwork.config.space import Params
from branchwork.search.events import Chosen, Estimate, Event, Opened, Proposed, Recorded, Tested
from branchwork.search.history import History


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
    return "1 experiment" if count == 1 else f"{count} experiments"


def budget_text(budget: Budget) -> str:
    limits = (experiments_text(budget.experiments) if budget.experiments else None, budget.time)
    return " or ".join(limit for limit in limits if limit)


def error_summary(error: str) -> str:
    """The cause and the log's last line, which is where most programs say what went wrong."""
    cause, *tail = error.splitlines()
    return f"{cause}: {tail[-1].strip()}" if tail else cause


def narrate(history: History, event: Event) -> str | None:
    """One line of progress, for an entry that `history` has just taken."""
    match event:
        case Opened(campaign=campaign):
            verb = "starting over" if event.fresh else "starting"
            resuming = f"resuming after {experiments_text(len(history.experiments))}"
            doing = resuming if history.proposals else verb
            return f"{campaign.name}: {doing}, with a budget of {budget_text(campaign.budget)}"
        case Proposed():
            origin = f"from {' + '.join(event.parents)}" if event.parents else "as a root"
            return (
                f"{event.id} started   on trace {event.trace} {origin}  {params_text(event.params)}".rstrip()
            )
        case Recorded():
            gain = f" ({number(event.gain.mean, '+')})" if event.gain else ""
            outcome = error_summary(event.error) if event.error else f"score {number(event.score)}{gain}"
            return f"{event.id} {event.status:9} {outcome}"
        case Chosen():
            scores = ", ".join(f"{id} {number(score)}" for id, score in event.scores.items())
            return f"{event.winner} wins the second validation ({scores})"
        case Tested():
            return (
                f"{event.winner} tested    score {number(event.score.mean)} {interval(event.score)}".rstrip()
            )
    return None
