"""Telling a stage whose host has died from one that is slow. Prefect shows both as Running."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from branchwork.errors import BranchworkError, StoreError
from branchwork.store import Store

BEAT_SECONDS = 10.0
_BEATS_A_READ = 3
"""The driver reads the heartbeat of every running stage, so it skips some to keep its requests few."""


@contextmanager
def beating(store: Store, key: str) -> Iterator[None]:
    """Keep changing the value of `key` until the block ends."""
    ending = threading.Event()

    def beat() -> None:
        while not ending.wait(BEAT_SECONDS):
            with suppress(BranchworkError):  # the stage itself reports a store that stays down
                store.put(key, uuid4().hex.encode())

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        thread.join()
        with suppress(BranchworkError):
            store.delete(key)


class Silence:
    """Measures on this machine's clock for how long `key` has not changed."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self._seen: bytes | None = None
        self._since = self._looked = time.monotonic()

    def seconds(self) -> float:
        """Time in which the store could not be read does not count, since it could not be written either."""
        if (now := time.monotonic()) - self._looked >= _BEATS_A_READ * BEAT_SECONDS:
            try:
                seen = self._store.get(self._key)
            except StoreError:
                seen = uuid4().bytes
            self._looked = time.monotonic()
            if seen != self._seen or self._looked - now > BEAT_SECONDS:
                self._seen, self._since = seen, self._looked
        return self._looked - self._since
