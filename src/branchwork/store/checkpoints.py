"""A campaign's checkpoints in the store: saving one, listing it, and freeing those that are not needed."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from branchwork.errors import UserError
from branchwork.store.files import TreeStore
from branchwork.store.layout import CampaignKeys, Stage
from branchwork.store.protocol import Store
from branchwork.store.trees import Tree


class CheckpointPruned(UserError):
    """The checkpoint was deleted on purpose, by `prune` or `keep`."""


@dataclass(frozen=True)
class Pruned:
    """What `prune` freed, or would free."""

    experiments: tuple[str, ...]
    """Those whose checkpoints went."""
    bytes: int
    """A file that a remaining checkpoint also has is not freed."""


class Checkpoints:
    """Each is a tree named `ID.STAGE.ATTEMPT`, so a worker given up for lost overwrites no other's."""

    def __init__(self, store: Store, campaign: str) -> None:
        self._store, self._keys = store, CampaignKeys(campaign)
        self.trees = TreeStore(store, self._keys.checkpoints)

    def save(self, experiment: str, stage: Stage, attempt: str, tree: Tree, folder: Path) -> str:
        """Store the `tree` that was scanned from `folder`, and return its hash."""
        return self.trees.save(f"{experiment}.{stage}.{attempt}", tree, folder.joinpath)

    def load(self, experiment: str, stage: Stage, attempt: str, digest: str) -> Tree:
        """Raises `StoreError` if the list of files is missing or damaged."""
        return self.trees.load(f"{experiment}.{stage}.{attempt}", digest)

    def is_pruned(self, experiment: str, stage: Stage = "train") -> bool:
        return self._store.size(self._keys.stage(experiment, stage).pruned) is not None

    def refuse_if_pruned(self, experiment: str, stage: Stage = "train") -> None:
        if self.is_pruned(experiment, stage):
            raise CheckpointPruned(
                f"the checkpoint of {experiment} was pruned; its scores, params and log are kept"
            ) from None

    def prune(self, experiments: Collection[str], *, format_1: bool, dry_run: bool = False) -> Pruned:
        """Delete the checkpoints that these experiments trained. After a kill, pruning again finishes it.

        With `format_1`, this also looks for checkpoints that lie in the experiments' own folders.
        """
        store, places = self._store, {id: self._keys.stage(id, "train") for id in experiments}
        trees = {name: id for name in self.trees.names() if (id := name.partition(".train.")[0]) in places}
        old = {key: id for id in places for key in store.keys(places[id].checkpoint)} if format_1 else {}
        ids, old_bytes = sorted({*trees.values(), *old.values()}), sum(store.size(key) or 0 for key in old)
        if dry_run:
            return Pruned(tuple(ids), old_bytes + sum(self.trees.unused(without=trees).values()))
        for id in ids:
            store.put(places[id].pruned, b"")  # first, so that no reader calls the checkpoint damaged
        for name in trees:
            self.trees.remove(name)
        for id in set(old.values()):
            store.delete(places[id].checkpoint)
        return Pruned(tuple(ids), old_bytes + self.trees.sweep())
