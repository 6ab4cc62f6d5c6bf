"""What must be said wherever a campaign's result is shown."""

from branchwork.ledger.events import INITIAL, Estimate, Loser
from branchwork.ledger.history import History
from branchwork.report.wording import SCORES_ITSELF, estimate_text, loser_text


def caveats_of(history: History) -> tuple[str, ...]:
    """Sentences without a capital or a full stop. Most campaigns have none."""
    found = (
        _beside_the_original(history),
        _sample_text(history),
        SCORES_ITSELF if history.opened.scores_itself else "",
    )
    return tuple(filter(None, found))


def loser_of(history: History) -> Loser | None:
    """The experiment in whose place the original has won, if it has."""
    return result.loser if (result := history.test or history.chosen) else None


def _beside_the_original(history: History) -> str:
    if loser := loser_of(history):
        return loser_text(history, loser)
    if not history.opened.starts_from_original or not (test := history.test):
        return ""
    if test.winner == history.first:
        return f"the original, {test.winner}, is the winner: no edit was shown to be better"
    if INITIAL not in test.baselines:
        return f"the original, {history.first}, has no test score to compare the winner with"
    return _gain_text(test.winner, test.baselines[INITIAL].gain)


def _sample_text(history: History) -> str:
    items = history.chosen and history.chosen.test_items
    available = history.opened.counts.get("test", 0) - len(history.seen_test_items)
    if not items or items >= available:
        return ""
    return f"the budget had room to test only on a random sample of {items:,} of the {available:,} test items"


def _gain_text(winner: str, gain: Estimate) -> str:
    size = f"its gain on test is {estimate_text(gain, '+')}"
    if gain.low is None or gain.high is None:
        return f"{winner} is no sure gain over the original: {size}, from too few scores or seeds to tell"
    if gain.high < 0:
        return f"{winner} is worse than the original: {size}"
    return "" if gain.low > 0 else f"{winner} is no sure gain over the original: {size}"
