"""The files that a workload left for the report. One that cannot be read is named, and left out."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from branchwork.errors import StoreError
from branchwork.ledger.history import History
from branchwork.ledger.view import load_note
from branchwork.report.curves import curves_of
from branchwork.report.markers import leader
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys, Stage
from branchwork.store.progress import Curves

Content = TypeVar("Content")


class Artifacts:
    def __init__(self, store: Store, history: History) -> None:
        self.store, self._history = store, history
        self.faults: list[str] = []
        self._notes: dict[str, dict[str, Any]] = {}

    def read(self, id: str, stage: Stage, name: str, parse: Callable[[bytes], Content]) -> Content | None:
        key = f"{CampaignKeys(self._history.campaign.name).stage(id, stage).artifacts}/{name}"
        if (content := self.store.get(key)) is None:
            self.faults.append(f"{key} is missing.")
            return None
        try:
            return parse(content)
        except (ValueError, LookupError, TypeError, OSError):  # what JSON, pydantic and Parquet raise
            self.faults.append(f"{key} is damaged, or from a newer Branchwork.")
            return None

    def curves(self, ids: Sequence[str]) -> dict[str, Curves]:
        """The learning curves of these experiments."""
        try:
            return dict(curves_of(self.store, self._history, ids))
        except (ValueError, LookupError, TypeError, AttributeError):
            if len(ids) > 1:
                return {id: own for each in ids for id, own in self.curves([each]).items()}
            self.faults.append(f"The learning curves of {ids[0]} are damaged.")
            return {}

    def note(self, id: str) -> dict[str, Any]:
        """What the workload has published about an experiment."""
        if id not in self._notes:
            try:
                self._notes[id] = load_note(self.store, self._history.campaign.name, id)
            except StoreError as error:
                self.faults.append(f"{error}.")
                self._notes[id] = {}
        return self._notes[id]

    def along_training(
        self, name: str, parse: Callable[[bytes], Sequence[Content]]
    ) -> dict[str, Sequence[Content]]:
        """The logs of all the training that went into the leader, along first parents, root first."""
        history, last = self._history, leader(self._history)
        ids = [last] if last else []
        while ids and history.inherits and (parents := history.proposals[ids[0]].parents):
            ids.insert(0, parents[0])
        return {id: log for id in ids if (log := self.read(id, "train", name, parse))}
