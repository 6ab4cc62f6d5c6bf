"""A store in a folder."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from branchwork.errors import DiskFull, StoreError
from branchwork.runtime.disks import NO_ROOM
from branchwork.store.git_ignore import is_own_ignore_file, keep_out_of_git
from branchwork.store.protocol import check_key

_DRAFT = ".branchwork-draft-"
_PRIVATE = re.compile(r"(campaigns/[^/]+/)?bundles/")
"""A bundle may hold files that only their owner can read."""


class FolderStore:
    """A value is written to a draft and flushed before it is renamed, or linked, into place."""

    def __init__(self, root: Path) -> None:
        self._root = root.expanduser().absolute()

    @property
    def url(self) -> str:
        return str(self._root)

    def get(self, key: str) -> bytes | None:
        with self._reaching(key) as path:
            try:
                return path.read_bytes()
            except FileNotFoundError:
                return None

    def put(self, key: str, value: bytes) -> None:
        with self._drafting(key, lambda draft: draft.write_bytes(value)) as (draft, path):
            draft.replace(path)

    def create(self, key: str, value: bytes) -> bool:
        with self._drafting(key, lambda draft: draft.write_bytes(value)) as (draft, path):
            try:
                path.hardlink_to(draft)
            except FileExistsError:
                return path.read_bytes() == value
        return True

    def size(self, key: str) -> int | None:
        with self._reaching(key) as path:
            return path.stat().st_size if path.is_file() else None

    def sha256(self, key: str) -> str | None:
        with self._reaching(key) as path:
            try:
                with path.open("rb") as stream:
                    return hashlib.file_digest(stream, "sha256").hexdigest()
            except FileNotFoundError:
                return None

    def keys(self, prefix: str, after: str = "") -> list[str]:
        with self._reaching(prefix) as top:
            skip = len(self.url) + 1
            found = (
                f"{folder}/{name}"[skip:]
                for folder, _, names in os.walk(top)
                for name in names
                if not name.startswith(_DRAFT)
            )
            return sorted(key for key in found if key > after and not is_own_ignore_file(key))

    def folders(self, prefix: str) -> list[str]:
        with self._reaching(prefix) as top:
            return sorted(path.name for path in top.glob("*/"))

    def delete(self, prefix: str) -> None:
        with self._reaching(prefix) as path:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def upload(self, key: str, file: Path) -> None:
        with self._drafting(key, lambda draft: shutil.copyfile(file, draft)) as (draft, path):
            draft.replace(path)

    def download(self, key: str, file: Path) -> bool:
        with self._reaching(key, reading=True) as path:
            if found := path.is_file():
                shutil.copyfile(path, file)
            return found

    @contextmanager
    def _reaching(self, key: str, *, reading: bool = False) -> Iterator[Path]:
        try:
            yield self._root / check_key(key) if key else self._root
        except OSError as error:
            if error.errno in NO_ROOM:
                if reading:
                    raise
                raise DiskFull(f"the disk of the store {self.url} is full ({error.strerror})") from error
            raise StoreError(f"the store {self.url} failed at {key}: {error.strerror}") from error

    @contextmanager
    def _drafting(self, key: str, write: Callable[[Path], object]) -> Iterator[tuple[Path, Path]]:
        with self._reaching(check_key(key)) as path:
            path.parent.mkdir(parents=True, exist_ok=True)
            keep_out_of_git(self._root, key)
            if path.is_dir() and not self.keys(key):  # left empty by the keys that were below it
                shutil.rmtree(path)
            draft = path.with_name(_DRAFT + uuid4().hex)
            try:
                if _PRIVATE.match(key):
                    draft.touch(0o600)
                write(draft)
                _flush(draft)
                yield draft, path
                _flush(path.parent)
            finally:
                draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
