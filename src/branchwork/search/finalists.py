"""Choosing the winner. The best of many noisy scores is biased upward, so a few are validated again."""

from collections import Counter
from collections.abc import Mapping, Sequence
from heapq import nlargest
from statistics import mean

from branchwork.search.events import Chosen
from branchwork.search.gate import Scores
from branchwork.search.history import Experiment, History, by_merit

FINALISTS = 3


def finalists(history: History, code: str) -> list[Experiment]:
    """The earlier winner, if there is one, and then the best few.

    Scores of different code do not compare, so the present `code` and all earlier code each send their own.
    """
    contenders = _contenders(history)
    holder = [each for each in contenders if history.chosen and each.id == history.chosen.winner]
    present = nlargest(FINALISTS, (each for each in contenders if each.code == code), key=by_merit)
    earlier = nlargest(FINALISTS, (each for each in contenders if each.code != code), key=by_merit)
    return list({each.id: each for each in (*holder, *present, *earlier)}.values())


def choose_by_second_validation(
    history: History, entrants: Sequence[Experiment], again: Mapping[str, Scores], code: str
) -> Chosen:
    """The best in `again`, which lacks the entrants whose second validation failed. The first wins a tie.

    A failure is no evidence of a worse model, so such an entrant still wins if its first score was better.
    """
    counts = Counter(map(len, again.values()))
    usual = max(counts, key=lambda count: (counts[count], count))
    scores = {id: mean(each) for id, each in again.items() if len(each) >= usual}
    leader = history.experiments[max(scores, key=lambda id: history.merit(scores[id]))]
    unscored = [each for each in entrants if each.id not in again and each.code == leader.code == code]
    return Chosen(winner=max([leader, *unscored], key=by_merit).id, scores=scores, code=code)


def choose_by_first_validation(history: History, code: str) -> Chosen:
    """For a workload that cannot be validated again: the best under the newest code that has a success."""
    contenders = _contenders(history)
    newest = contenders[-1].code
    return Chosen(winner=max((e for e in contenders if e.code == newest), key=by_merit).id, code=code)


def _contenders(history: History) -> list[Experiment]:
    """Looser constraints may have admitted one whose checkpoint is gone."""
    return [e for e in history.experiments.values() if history.can_win(e) and e.id not in history.freed]
