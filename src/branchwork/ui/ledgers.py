"""The ledgers that the server has read, so that a page costs only the entries that are new."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException

from branchwork.errors import BranchworkError, UserError
from branchwork.ledger.history import History
from branchwork.ledger.log import Ledger
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys, PartlyDeleted, campaign_names


@dataclass
class _Kept:
    first_entry: bytes
    """Tells the campaign from a later one of the same name."""
    ledger: Ledger
    lock: threading.Lock = field(default_factory=threading.Lock)


class Ledgers:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._kept: dict[str, _Kept] = {}
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        names = campaign_names(self.store)
        with self._lock:
            self._kept = {name: self._kept[name] for name in names if name in self._kept}
        return names

    @contextmanager
    def current(self, name: str) -> Iterator[History]:
        """The campaign as it stands now. No other request changes it until the block ends.

        Raises:
            HTTPException: 404, if there is no such campaign.
        """
        try:
            first_entry = self.store.get((keys := CampaignKeys(name)).entry(1))
            if first_entry is None and self.store.size(keys.deleted) is not None:
                raise PartlyDeleted(name)
        except UserError as error:
            raise HTTPException(404, str(error)) from None
        if first_entry is None:
            raise HTTPException(404, f"There is no campaign {name} in this store, or it has no ledger yet.")
        with self._lock:
            if (kept := self._kept.get(name)) is None or kept.first_entry != first_entry:
                kept = self._kept[name] = _Kept(first_entry, Ledger(self.store, name))
        with kept.lock:
            yield kept.ledger.read(packed=True).history

    def read_all(self) -> None:
        """Read every ledger ahead of the first request. An error is left for the page that meets it."""
        with suppress(BranchworkError):
            for name in self.names():
                with suppress(BranchworkError, HTTPException), self.current(name):
                    pass
