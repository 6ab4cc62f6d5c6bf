"""Choosing the winner among the finalists, and the Pareto front where there are several objectives."""

from collections import Counter
from collections.abc import Mapping, Sequence
from heapq import nlargest
from operator import ge
from statistics import mean

from branchwork.config.campaign import SIGN
from branchwork.ledger.events import Chosen
from branchwork.ledger.experiments import Experiment, by_merit
from branchwork.ledger.history import History
from branchwork.study.gate import Scores

FINALISTS = 3
"""The best of many noisy scores is biased upward, so this many are validated again."""


def finalists(history: History, code: str) -> list[Experiment]:
    """The earlier winner, if there is one, and then the best few.

    Scores of different code do not compare, so the present `code` and all earlier code each send their own.
    """
    contenders = _contenders(history)
    holder = [each for each in contenders if history.chosen and each.id == history.chosen.winner]
    present = nlargest(FINALISTS, (each for each in contenders if each.version == code), key=by_merit)
    earlier = nlargest(FINALISTS, (each for each in contenders if each.version != code), key=by_merit)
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
    unscored = [each for each in entrants if each.id not in again and each.version == leader.version == code]
    return Chosen(winner=max([leader, *unscored], key=by_merit).id, scores=scores, code=code)


def choose_by_first_validation(history: History, code: str) -> Chosen:
    """For a workload that cannot be validated again: the best under the newest code that has a success."""
    contenders = _contenders(history)
    newest = contenders[-1].version
    return Chosen(winner=max((e for e in contenders if e.version == newest), key=by_merit).id, code=code)


def _contenders(history: History) -> list[Experiment]:
    """Looser constraints may have admitted one whose checkpoint is gone."""
    return [e for e in history.experiments.values() if history.can_win(e) and e.id not in history.freed]


def pareto_front(history: History) -> list[Experiment]:
    """Best score first. Empty without `objectives`.

    Only experiments that can win, and that reported every objective, count. Of equals, the earliest does.
    """
    signs = {name: SIGN[goal] for name, goal in history.campaign.objectives.items()}
    if not signs:
        return []
    points: dict[tuple[float, ...], Experiment] = {}
    for experiment in history.experiments.values():
        metrics = experiment.result.metrics
        if experiment.merit is not None and signs.keys() <= metrics.keys() and history.can_win(experiment):
            point = (experiment.merit, *(sign * metrics[name] for name, sign in signs.items()))
            points.setdefault(point, experiment)
    front: list[tuple[float, ...]] = []
    for point in sorted(points, reverse=True):  # so only an earlier point can beat it
        rivals = front[-1:] if len(signs) == 1 else reversed(front)
        if not any(all(map(ge, rival, point)) for rival in rivals):
            front.append(point)
    return [points[point] for point in front]
