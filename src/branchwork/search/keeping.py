"""Which checkpoints a campaign can still use."""

from collections import defaultdict
from heapq import nlargest
from itertools import islice

from branchwork.search.finalists import FINALISTS
from branchwork.search.history import Experiment, History, by_merit

_BUILD_ON_HEADS = ("auto", "round-robin", "softmax", "ucb", "random")
"""The schedulers that pick a trace. Any other may choose any successful experiment as a parent."""


def prunable(history: History, best: int = 0) -> set[str]:
    """The experiments that can no longer be a parent or the winner, even if the budget is extended.

    The `best` highest scores are spared too. Nothing that is unrecorded is ever in the result.
    """
    before_the_fresh_start = {f"e{n:04}" for n in range(1, history.discarded + 1)}
    needed = _possible_winners(history) | _possible_parents(history) | {e.id for e in history.top(best)}
    if history.campaign.workload.kind == "research":  # the unedited code is the final test's baseline
        needed |= set(islice(history.proposals, 1))
    return (before_the_fresh_start | history.records.keys()) - needed


def _possible_winners(history: History) -> set[str]:
    """The code and the usual number of scores can change, so each comparable group keeps its best."""
    alike: dict[object, list[Experiment]] = defaultdict(list)
    for each in history.experiments.values():
        if each.merit is not None:
            alike[each.code, each.result.count, history.can_win(each)].append(each)
    # With several objectives, the user may prefer any trade-off to the best score.
    places = len(history.experiments) if history.campaign.objectives else FINALISTS
    leaders = {each.id for group in alike.values() for each in nlargest(places, group, key=by_merit)}
    chosen = [history.chosen.winner] if history.chosen else []
    return leaders | {*chosen, *(winner for winner, _ in history.looks)}


def _possible_parents(history: History) -> set[str]:
    search = history.campaign.search
    if not history.passes_parents:
        return set()
    running = [*history.in_flight, *(history.reruns.keys() - history.records.keys())]
    parents = {parent for id in running for parent in history.proposal(id).parents}
    if search.is_adaptive and not history.inherits:
        return parents
    if search.is_adaptive:
        parents |= {trace.recent[-1].id for trace in history.traces.values() if trace.head}
    if search.scheduler.kind not in _BUILD_ON_HEADS:
        return parents | {each.id for each in history.experiments.values() if each.merit is not None}
    return parents | {
        each.id for trace in history.traces.values() for each in (trace.head, trace.best) if each
    }
