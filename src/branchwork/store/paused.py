"""The `resume` folder of a stopped experiment, which is kept for an experiment that may continue it."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from branchwork.store.layout import StageKeys
from branchwork.store.protocol import Store
from branchwork.store.whole_mirror import WholeMirror


def is_kept(store: Store, place: StageKeys) -> bool:
    return store.size(f"{place.resume}.json") is not None


def paused_bytes(store: Store, place: StageKeys) -> int:
    return sum(store.size(key) or 0 for key in store.keys(place.resume))


def fetch_paused(store: Store, place: StageKeys, folder: Path) -> bool:
    """Fill the empty `folder`. If any of it has been deleted, the folder stays empty and this is False."""
    with suppress(FileNotFoundError):
        if WholeMirror(store, place.resume, folder).was_complete:
            return True
    shutil.rmtree(folder)
    folder.mkdir()
    return False


def delete_paused(store: Store, place: StageKeys) -> None:
    """Its list of files goes first, so that what a kill leaves is not taken for the whole."""
    store.delete(f"{place.resume}.json")
    store.delete(place.resume)


def save_first_steps(store: Store, place: StageKeys, first_steps: Mapping[str, float]) -> None:
    """For a stage that was given such a folder: where its own part of each curve begins."""
    store.put(place.first_steps, json.dumps(first_steps).encode())


def load_first_steps(store: Store, place: StageKeys) -> dict[str, float] | None:
    """None if the stage was given no such folder."""
    return None if (content := store.get(place.first_steps)) is None else dict(json.loads(content))
