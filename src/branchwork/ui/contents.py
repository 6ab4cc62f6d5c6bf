"""The logs and files of one experiment. Only a file that is in its listing can be fetched."""

from pathlib import Path
from typing import NamedTuple

from starlette.exceptions import HTTPException

from branchwork.errors import BranchworkError
from branchwork.ledger.earlier_secrets import stored_masks
from branchwork.ledger.history import History
from branchwork.ledger.runs import files_of
from branchwork.store import Store
from branchwork.store.layout import STAGES, CampaignKeys, Stage
from branchwork.store.masked_copies import mask_fetched
from branchwork.store.results import fetch_checkpoint_file, list_checkpoint

_CHECKPOINTS: dict[str, Stage] = {"checkpoint": "train", "proposal": "propose"}


class ListedFile(NamedTuple):
    size: int | None
    """None where it is not known without fetching the file."""
    target: str = ""
    """Where a symbolic link points. Links are never followed."""


class Contents:
    """Files come in groups: `checkpoint`, `proposal`, and each stage's artifacts under the stage's name."""

    def __init__(self, store: Store, history: History, id: str) -> None:
        self.name, self.id = history.campaign.name, files_of(history, id)
        self._store, self._keys, self.masks = store, CampaignKeys(self.name), stored_masks(store, history)

    def log(self, stage: Stage) -> bytes | None:
        key = self._keys.stage(self.id, stage).log
        content = self._store.get(key) if self._is_inside(key) else None
        return content and self.masks.content(content)

    def listing(self, faults: list[str]) -> dict[str, dict[str, ListedFile]]:
        """The groups that have files. Why one cannot be listed is added to `faults`."""
        groups = {}
        for group in (*_CHECKPOINTS, *STAGES):
            try:
                groups[group] = self.group(group)
            except BranchworkError as error:
                faults.append(str(error))
        return {group: files for group, files in groups.items() if files}

    def group(self, group: str) -> dict[str, ListedFile]:
        """The files of one checkpoint or folder of artifacts, by path."""
        if stage := _CHECKPOINTS.get(group):
            entries = list_checkpoint(self._store, self.name, self.id, stage).items()
            return {
                path: ListedFile(entry.size, entry.target)
                for path, entry in entries
                if entry.kind != "folder"
            }
        prefix = self._artifacts(group)
        keys = filter(self._is_inside, self._store.keys(prefix))
        return {key.removeprefix(f"{prefix}/"): ListedFile(None) for key in keys}

    def size(self, group: str, path: str) -> int:
        """The size of a file that may be shown or downloaded. Raises a 404 for any other path."""
        if (entry := self.group(group).get(path)) is None or entry.target:
            raise HTTPException(404, f"{self.id} has no file {path}.")
        return (
            entry.size
            if entry.size is not None
            else self._store.size(f"{self._artifacts(group)}/{path}") or 0
        )

    def fetch(self, group: str, path: str, folder: Path) -> Path:
        """Copy a file for which `size` has answered into `folder`, and return where it is."""
        if stage := _CHECKPOINTS.get(group):
            file = fetch_checkpoint_file(self._store, self.name, self.id, path, folder, stage)
        elif not self._store.download(f"{self._artifacts(group)}/{path}", file := folder / "file"):
            raise HTTPException(404, f"{self.id} has no file {path}.")
        self.mask(folder, stage or "train")
        return file

    def mask(self, folder: Path, stage: Stage = "train") -> None:
        """Take the secrets out of the files that were fetched into `folder`."""
        mask_fetched(self._store, self._keys.stage(self.id, stage), folder, self.masks)

    def _artifacts(self, group: str) -> str:
        for stage in STAGES:
            if stage == group:
                return self._keys.stage(self.id, stage).artifacts
        raise HTTPException(404, f"{self.id} has no files under {group}.")

    def _is_inside(self, key: str) -> bool:
        """A store in a folder may hold a link that leads elsewhere. Checkpoints have their hashes instead."""
        if self._store.url.startswith("s3://"):
            return True
        root = Path(self._store.url)
        return (root / key).resolve().is_relative_to((root / self._keys.root).resolve())
