"""The store: a flat map from keys to bytes, with one atomic operation."""

from pathlib import Path
from typing import Protocol

from branchwork.errors import StoreError


class Store(Protocol):
    """Keys are relative paths with `/`. A reader sees a whole value or none. Faults are `StoreError`."""

    @property
    def url(self) -> str:
        """What `open_store` takes to open this store again from any folder."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes) -> None: ...

    def create(self, key: str, value: bytes) -> bool:
        """Write unless the key exists. True if it now holds `value`; of racing values, one wins."""

    def size(self, key: str) -> int | None:
        """The length of the value in bytes, or None if there is no such key."""

    def sha256(self, key: str) -> str | None:
        """The hash of a value that `upload` stored. None if it is absent, or may be for any other value."""

    def keys(self, prefix: str, after: str = "") -> list[str]:
        """Every key below the folder `prefix`, sorted; or only those that sort after the key `after`."""

    def folders(self, prefix: str) -> list[str]:
        """The names of the folders directly below `prefix`, sorted."""

    def delete(self, prefix: str) -> None:
        """Remove the key `prefix` and every key below it."""

    def upload(self, key: str, file: Path) -> None:
        """`put`, for values too large for memory."""

    def download(self, key: str, file: Path) -> bool:
        """`get` into a file, whose folder exists. False if there is no such key.

        If the disk of `file` is full, that is an `OSError`, since the store is not at fault.
        """


def check_key(key: str) -> str:
    """Keep a key inside its store, whatever name it was made from."""
    if "\0" in key or {"", ".", ".."} & set(key.split("/")):
        raise StoreError(f"{key!r} is not a store key")
    return key
