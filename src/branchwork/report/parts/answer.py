"""The top of the report: who won, by how much, and how far that can be trusted."""

from typing import NamedTuple

from branchwork.report.axes import Axis, linear
from branchwork.report.status import Status
from branchwork.report.wording import number
from branchwork.search.events import Estimate

_VERDICTS = {
    "better": "It beats {}.",
    "worse": "It loses to {}.",
    "too close to call": "Against {} it is too close to call.",
    "no interval": "A single score cannot tell it from {}.",
}


class Answer(NamedTuple):
    headline: str
    verdict: str
    """How the winner compares with the baselines, in sentences."""
    scale: Axis | None
    """Spans the test scores and their intervals."""


def answer_of(status: Status) -> Answer:
    rivals: dict[str, list[str]] = {verdict: [] for verdict in _VERDICTS}
    for name, baseline in status.baselines.items():
        rivals[verdict_on(baseline.gain)].append(name)
    sentences = [_VERDICTS[verdict].format(_listed(names)) for verdict, names in rivals.items() if names]
    return Answer(_headline(status), " ".join(sentences), _scale(status))


def verdict_on(gain: Estimate) -> str:
    """A difference counts only if its whole interval lies on one side of 0."""
    if gain.low is None or gain.high is None:
        return "no interval"
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "too close to call"


def _headline(status: Status) -> str:
    if status.test:
        verb = "wins" if status.state == "finished" else "is the winner so far"
        return f"{status.winner} {verb}, with {number(status.test.mean)} on the test split"
    if status.winner:
        return f"{status.winner} was chosen, and has no test score yet"
    if status.best:
        return f"{status.best} leads so far, with {number(status.best_score)} on validation"
    return "No experiment has succeeded" if status.failed else "No experiment has been recorded yet"


def _scale(status: Status) -> Axis | None:
    if status.test is None:
        return None
    scores = [status.test, *(baseline.score for baseline in status.baselines.values())]
    return linear("test score", [end for s in scores for end in (s.low, s.mean, s.high) if end is not None])


def _listed(names: list[str]) -> str:
    *others, last = names
    return f"the baselines {', '.join(others)} and {last}" if others else f"the baseline {last}"
