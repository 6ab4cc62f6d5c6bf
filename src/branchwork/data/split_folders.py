"""The layout of data that is already split: which files hold which split, and where their pictures lie."""

import dataclasses
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from branchwork.data.compression import uncompressed_path
from branchwork.data.item_files import ItemFiles
from branchwork.data.items import EncodedItem
from branchwork.data.manifest import MANIFEST_FILE, Manifest
from branchwork.data.names import ALIASES, SPLIT_NAMES, SplitName, by_split
from branchwork.data.sources import DataFile
from branchwork.errors import UserError

SAMPLE_ITEMS = 100
"""How many of a split's items are looked at to tell where their files lie."""


def are_split(files: Sequence[DataFile]) -> bool:
    """Shards that all bear one split's name, as hubs often publish them, are a raw data set."""
    labels = {_label(file).lower() for file in files}
    return len(labels) > 1 and not labels.isdisjoint(ALIASES)


def files_by_split(files: Sequence[DataFile], source: str | Path) -> dict[SplitName, list[DataFile]]:
    """The files of train, and of val or test or both. Raises `UserError` for any other layout."""
    if any(len(file.path.parts) > 1 and _label(file).lower() in ALIASES for file in files):
        files = [file for file in files if len(file.path.parts) > 1 or _label(file).lower() in ALIASES]
    labelled: dict[str, list[DataFile]] = defaultdict(list)
    for file in files:
        labelled[_label(file)].append(file)
    try:
        labels = by_split(labelled)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None
    if len(labels) == 1:
        raise UserError(
            f"{source} holds only {next(iter(labels))}, so it is not split yet; "
            "split it as raw data (`path` in a campaign file, `split_dataset` in Python)"
        )
    if "train" not in labels:
        raise UserError(f"{source} has no data for train")
    return {name: labelled[labels[name]] for name in SPLIT_NAMES if name in labels}


def manifest_in(folder: str) -> Manifest | None:
    """The manifest of a split folder, if Branchwork wrote the folder."""
    from branchwork.store import open_store

    try:
        return Manifest.model_validate_json(open_store(folder).get(MANIFEST_FILE) or b"")
    except ValidationError:
        return None


def item_files_of(
    root: ItemFiles,
    files: Mapping[SplitName, Sequence[DataFile]],
    rows: Mapping[SplitName, Sequence[EncodedItem]],
    manifest: Manifest | None,
) -> dict[SplitName, ItemFiles]:
    """Where each split's files lie: where the manifest says, beside its items, or else in `root`."""
    found = dict.fromkeys(SPLIT_NAMES, root)
    for name in rows:
        parts = files.get(name, files["train"])[0].path.parts  # a val that was cut has train's files
        if manifest and (place := (manifest.data_dirs or {}).get(name)):
            folder = place if place.startswith("s3://") else str(Path(root.folder, place).resolve())
            found[name] = dataclasses.replace(root, folder=folder, whole=False)
        elif len(parts) > 1:
            beside = dataclasses.replace(root, folder=f"{root.folder}/{parts[0]}")
            sample = [json.loads(row.line) for row in rows[name][:SAMPLE_ITEMS]]
            if beside.named_by(sample):
                found[name] = beside
    return found


def _label(file: DataFile) -> str:
    """`train`, for each of `train/a.json`, `train.csv.gz` and `train-00000-of-00002.parquet`."""
    if len(file.path.parts) > 1:
        return file.path.parts[0]
    return re.sub(r"[-_.]\d.*", "", uncompressed_path(file.path).stem)
