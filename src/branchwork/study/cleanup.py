"""Freeing space: pruning the checkpoints that a campaign can no longer use."""

from collections import defaultdict
from functools import partial
from heapq import nlargest
from itertools import islice

from branchwork.ledger.events import Freed
from branchwork.ledger.experiments import Experiment, by_merit
from branchwork.ledger.history import History
from branchwork.ledger.runs import checkpoint_of
from branchwork.search.planning import STRATEGIES
from branchwork.search.repeats import FINALISTS
from branchwork.store import Store
from branchwork.store.checkpoints import Checkpoints, Pruned
from branchwork.store.layout import CampaignKeys
from branchwork.store.paused import delete_paused, paused_bytes
from branchwork.study.fresh_runs import leader_on_shared_seeds
from branchwork.study.ranking import contenders
from branchwork.study.study import Study
from branchwork.study.winner import finalists

_BUILD_ON_HEADS = ("auto", "round-robin", "softmax", "ucb", "random")
"""The schedulers that pick a trace. Any other may choose any successful experiment as a parent."""


def prunable(history: History, best: int = 0) -> set[str]:
    """The experiments that can no longer be a parent or the winner, even if the budget is extended.

    The `best` highest scores are spared too. Nothing that is unrecorded is ever in the result.
    """
    needed = _possible_winners(history) | _possible_parents(history) | {e.id for e in history.top(best)}
    if history.opened.keep_baseline or history.opened.starts_from_original:
        needed |= set(islice(history.proposals, 1))
    if history.confirms_gains:  # these may be run again, which reads their own checkpoints and their parents'
        needed |= {*history.pending, *(each.id for each in history.top(FINALISTS))}
        needed |= {
            parent for id in needed & history.proposals.keys() for parent in history.proposals[id].parents
        }
    needed |= {run for id in needed & history.experiments.keys() if (run := checkpoint_of(history, id))}
    if history.opened.confirms_gains:  # the final test needs their fresh runs too
        needed |= {
            id for id, run in history.reruns.items() if run.repeat == "score" and run.rerun_of in needed
        }
    return (_discarded(history) | history.records.keys() | history.repeats.keys()) - needed


def _possible_winners(history: History) -> set[str]:
    """The version and the usual number of scores can change, so each comparable group keeps its best."""
    alike: dict[object, list[Experiment]] = defaultdict(list)
    for each in history.experiments.values():
        if each.merit is not None:
            alike[each.outdated_by, each.result.count, history.can_win(each)].append(each)
    # With several objectives, the user may prefer any trade-off to the best score.
    # Under a user's strategy, a repeat may lift any experiment to the top.
    any_may_win = history.campaign.objectives or history.campaign.search.strategy_kind not in STRATEGIES
    places = len(history.experiments) if any_may_win else FINALISTS
    leaders = {each.id for group in alike.values() for each in nlargest(places, group, key=by_merit)}
    winners = {history.last_winner, *(winner for winner, _ in history.looks)}
    return leaders | {*_leader(history), *filter(None, winners)}


def _leader(history: History) -> list[str]:
    """Where runs are noisy, the one that is expected to be best need not have one of the best scores."""
    if history.opened.confirms_gains:
        return [leader.id] if (leader := leader_on_shared_seeds(history)) else []
    return [each.experiment.id for each in contenders(history)[:1]] if history.confirmation else []


def _possible_parents(history: History) -> set[str]:
    search = history.campaign.search
    if not history.passes_parents:
        return set()
    running = [*history.in_flight, *(id for id in history.reruns if not history.result_of(id))]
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


def prune_campaign(store: Store, history: History, *, best: int = 0, dry_run: bool = False) -> Pruned:
    """Needs no lease and no room, so it works while the campaign runs or waits for its full disk.

    `best` spares that many of the highest scores. Paused experiments lose their `resume` folders too.
    """
    checkpoints = Checkpoints(store, history.campaign.name)
    pruned = checkpoints.prune(prunable(history, best), format_1=history.first_format == 1, dry_run=dry_run)
    keys = CampaignKeys(history.campaign.name)
    in_use = {history.proposals[id].continues for id in history.in_flight}
    places = {id: keys.stage(id, "train") for id in _ever_paused(history) if id not in in_use}
    sizes = {id: size for id, place in places.items() if (size := paused_bytes(store, place))}
    for id in () if dry_run else sizes:
        delete_paused(store, places[id])
    return Pruned(tuple(sorted({*pruned.experiments, *sizes})), pruned.bytes + sum(sizes.values()))


def _ever_paused(history: History) -> set[str]:
    """With those from before a fresh start, of which nothing is known."""
    return _discarded(history) | {id for id, each in history.experiments.items() if each.result.paused}


def _discarded(history: History) -> set[str]:
    return {f"e{n:04}" for n in range(1, history.discarded + 1)}


def note_pruned(study: Study) -> bool:
    """Enter in the ledger which possible winners and parents `prune` has freed. True if there were any.

    Other constraints or another strategy may call for a checkpoint that was not needed when it was pruned.
    """
    history, checked = study.history, set[str]()
    checkpoints, before = Checkpoints(study.ledger.store, history.campaign.name), len(history.freed)
    while ids := _next_to_be_used(history) - checked:
        checked |= ids
        if pruned := sorted(filter(checkpoints.is_pruned, ids)):
            study.write(partial(_freed, pruned))
    return len(history.freed) > before


def _freed(ids: list[str], _: History) -> Freed:
    return Freed(experiments=ids)


def _next_to_be_used(history: History) -> set[str]:
    ids = {*_leader(history), *(each.id for each in finalists(history))}
    if history.inherits:
        ids |= {trace.head.id for trace in history.traces.values() if trace.head}
    return {run for id in ids if (run := checkpoint_of(history, id))}


class Keeper:
    """Prunes as the campaign goes, if its `keep` key asks for that."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._done: set[str] = set()
        self._deleted: set[str] = set()

    def delete_dropped(self) -> None:
        """Delete the `resume` folders of stopped experiments that the ledger no longer counts on."""
        history, ledger = self._study.history, self._study.ledger
        for id in _ever_paused(history) - history.pauses.kept - self._deleted:
            delete_paused(ledger.store, ledger.keys.stage(id, "train"))
            self._deleted.add(id)

    def prune(self) -> None:
        """Free what `keep` lets go by now, and enter that in the ledger."""
        history, keep = self._study.history, self._study.history.campaign.keep
        self.delete_dropped()
        if keep == "all" or not (ids := prunable(history, 0 if keep == "needed" else keep) - self._done):
            return
        checkpoints = Checkpoints(self._study.ledger.store, history.campaign.name)
        pruned = checkpoints.prune(ids, format_1=history.first_format == 1)
        self._done |= ids
        if pruned.experiments:
            self._study.write(lambda _: Freed(experiments=pruned.experiments, size=pruned.bytes))
