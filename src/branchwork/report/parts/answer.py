"""The top of the report: who won, by how much, and how far that can be trusted."""

from typing import NamedTuple

from branchwork.charts import Axis, linear
from branchwork.ledger.events import INITIAL, Estimate
from branchwork.ledger.history import History
from branchwork.report.status import Status
from branchwork.report.wording import failures_text, number, score_text, start_text, tied_text

_VERDICTS = {
    "better": "It beats {}.",
    "worse": "It loses to {}.",
    "too close to call": "Against {} it is too close to call.",
    "no interval": "There are too few scores to tell it from {}.",
}


class Answer(NamedTuple):
    headline: str
    verdict: str
    """How the winner compares with the baselines, in sentences."""
    trust: list[str]
    """Sentences on where the winner's validation score comes from, and on its closest rivals."""
    scale: Axis | None
    """Spans the final scores and their intervals."""


def answer_of(history: History, status: Status) -> Answer:
    rivals: dict[str, list[str]] = {verdict: [] for verdict in _VERDICTS}
    for name, baseline in status.baselines.items():
        if not (name == INITIAL and history.opened.starts_from_original and status.winner == history.first):
            rivals[verdict_on(baseline.gain)].append(name)
    sentences = [_VERDICTS[verdict].format(_listed(names)) for verdict, names in rivals.items() if names]
    return Answer(_headline(history, status), " ".join(sentences), _trust(history, status), _scale(status))


def _trust(history: History, status: Status) -> list[str]:
    if not status.winner or not status.score:
        return []
    facts = (
        not history.inherits and f"it scores {score_text(status.score, confirmed=status.confirmed)}",
        failures_text(status.failed_runs),
        tied_text(status.tied),
        status.start and start_text(status.start, status.winner, status.beats_start),
    )
    return [f"{fact[0].upper()}{fact[1:]}." for fact in facts if fact]


def verdict_on(gain: Estimate) -> str:
    """A difference counts only if its whole interval lies on one side of 0."""
    if gain.low is None or gain.high is None:
        return "no interval"
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "too close to call"


def _headline(history: History, status: Status) -> str:
    verb = "wins" if status.state == "finished" else "is the winner so far"
    if status.test and status.has_test_split:
        proviso = ", self-scored" if status.scores_itself else ""
        return f"{status.winner} {verb}, with {number(status.test.mean)} on the test split{proviso}"
    if status.winner and status.has_test_split:
        return f"{status.winner} was chosen, and has no test score yet"
    if status.winner:
        score = status.test.mean if status.test and not status.confirmed else status.best_score
        return f"{status.winner} {verb}, with a validation score of {number(score)}"
    if status.best:
        return f"{status.best} leads so far, with {number(status.best_score)} on validation"
    if history.has_scores:
        return "No experiment so far can win"
    return "No experiment has succeeded" if history.experiments else "No experiment has been recorded yet"


def _scale(status: Status) -> Axis | None:
    if status.test is None:
        return None
    scores = [status.test, *(baseline.score for baseline in status.baselines.values())]
    return linear("score", [end for s in scores for end in (s.low, s.mean, s.high) if end is not None])


def _listed(names: list[str]) -> str:
    *others, last = names
    return f"the baselines {', '.join(others)} and {last}" if others else f"the baseline {last}"
