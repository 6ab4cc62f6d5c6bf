"""Freeing the checkpoints that a campaign can no longer use."""

from branchwork.search.events import Freed
from branchwork.search.history import History
from branchwork.search.keeping import prunable
from branchwork.store import Store
from branchwork.store.checkpoints import Checkpoints, Pruned


def prune_campaign(store: Store, history: History, *, best: int = 0, dry_run: bool = False) -> Pruned:
    """Needs no lease and no room, so it works while the campaign runs or waits for its full disk.

    `best` spares that many of the highest scores.
    """
    checkpoints = Checkpoints(store, history.campaign.name)
    return checkpoints.prune(prunable(history, best), format_1=history.first_format == 1, dry_run=dry_run)


class Keeper:
    """Prunes as the campaign goes, if its `keep` key asks for that."""

    def __init__(self, store: Store, history: History) -> None:
        self._store, self._history = store, history
        self._done: set[str] = set()

    def prune(self) -> Freed | None:
        """The ledger's entry for what went, if anything did."""
        history, keep = self._history, self._history.campaign.keep
        if keep == "all" or not (ids := prunable(history, 0 if keep == "needed" else keep) - self._done):
            return None
        checkpoints = Checkpoints(self._store, history.campaign.name)
        pruned = checkpoints.prune(ids, format_1=history.first_format == 1)
        self._done |= ids
        return Freed(experiments=pruned.experiments, size=pruned.bytes) if pruned.experiments else None
