"""Folders of files, to and from the store."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from branchwork.errors import StoreError
from branchwork.runtime.drafts import DRAFT_SUFFIX
from branchwork.store.protocol import Store, check_key


def upload_folder(store: Store, prefix: str, folder: Path) -> dict[str, str]:
    """Returns each file's SHA-256, for `download_checked`."""
    digests = {}
    for name in _files_in(folder):
        digests[name] = _digest(folder / name)
        store.upload(f"{prefix}/{name}", folder / name)
    return digests


def download_checked(store: Store, prefix: str, digests: Mapping[str, str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, digest in digests.items():
        if not _download(store, prefix, name, folder):
            raise StoreError(f"the checkpoint file {store.url}/{prefix}/{name} is missing")
        if _digest(folder / name) != digest:
            raise StoreError(f"the checkpoint file {store.url}/{prefix}/{name} is damaged")


def download_folder(store: Store, prefix: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for key in store.keys(prefix):
        _download(store, prefix, key.removeprefix(f"{prefix}/"), folder)


class Mirror:
    """Keeps a prefix of the store equal to a folder that another process is writing to."""

    def __init__(self, store: Store, prefix: str, folder: Path) -> None:
        self._store, self._prefix, self._folder = store, prefix, folder
        download_folder(store, prefix, folder)
        self._sent = {name: _version(folder / name) for name in _files_in(folder)}

    def push(self) -> None:
        """Send what changed. A file named `*.tmp`, or caught in the middle of a write, waits."""
        names = [name for name in _files_in(self._folder) if not name.endswith(DRAFT_SUFFIX)]
        sent = [self._push(name) for name in names]
        if all(sent):  # an old checkpoint goes only once the new one is in
            for name in self._sent.keys() - names:
                self._store.delete(f"{self._prefix}/{name}")
                del self._sent[name]

    def _push(self, name: str) -> bool:
        file, snapshot = self._folder / name, self._folder.with_suffix(".snapshot")
        try:
            if (version := _version(file)) == self._sent.get(name):
                return True
            shutil.copyfile(file, snapshot)
            if _version(file) != version or (name in self._sent and not snapshot.stat().st_size):
                return False
        except FileNotFoundError:
            return False
        self._store.upload(f"{self._prefix}/{name}", snapshot)
        self._sent[name] = version
        return True


def _files_in(folder: Path) -> list[str]:
    found = (Path(top, name) for top, _, names in os.walk(folder, followlinks=True) for name in names)
    return sorted(file.relative_to(folder).as_posix() for file in found if file.is_file())


def _download(store: Store, prefix: str, name: str, folder: Path) -> bool:
    file = folder / check_key(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    return store.download(f"{prefix}/{name}", file)


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _version(file: Path) -> tuple[int, int, int]:
    status = file.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size
