"""How long a campaign has run. Time spent down is left out, and a kill does not erase what was used."""

import json
import time
from contextlib import suppress

from branchwork.errors import StoreError
from branchwork.ledger.history import History
from branchwork.runtime.disks import seconds_waited_for_room
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys
from branchwork.store.requests import is_remote


class Clock:
    def __init__(self, store: Store, keys: CampaignKeys, history: History) -> None:
        """Goes on from the last entry, or from the time that its driver saved after it."""
        self._store, self._key, self._history = store, keys.clock, history
        self._before = history.clock
        self._since: float | None = None
        with suppress(ValueError, LookupError, TypeError):  # absent or damaged, which loses only that time
            saved = json.loads(store.get(self._key) or b"")
            if history.last and saved["after"] == history.last.number:
                self._before = max(self._before, float(saved["clock"]))
        self._saved = self._before

    @property
    def seconds(self) -> float:
        return self._before + (0 if self._since is None else _now() - self._since)

    def start(self) -> None:
        """Called once the servers are up, so that their start is not charged to the budget."""
        self._since = _now()

    def reset(self) -> None:
        self._before = self._saved = 0.0

    def save(self) -> None:
        """Write the time down, unless that was done a moment ago."""
        history = self._history
        unsaved = self.seconds - max(self._saved, history.clock)
        if history.last and unsaved > (
            1 if history.campaign.budget.time and not is_remote(self._store) else 10
        ):
            self._saved = self.seconds
            with suppress(StoreError):  # the ledger's next write reports a store that stays down
                self._store.put(
                    self._key, json.dumps({"after": history.last.number, "clock": self._saved}).encode()
                )


def _now() -> float:
    """A clock that stands still while the run waits for room on a disk."""
    return time.monotonic() - seconds_waited_for_room()
