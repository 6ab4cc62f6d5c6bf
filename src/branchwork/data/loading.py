"""The two ways in: a raw data set with a ratio, or a folder that is already split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from branchwork.config.ratio import parse_ratio
from branchwork.data.assign import by_hash, by_shuffle
from branchwork.data.items import Row
from branchwork.data.names import ALIASES, SPLIT_NAMES, SplitName, by_split
from branchwork.data.sources import DataFile, find_files, read_rows
from branchwork.data.splits import Splits
from branchwork.errors import UserError

_METHODS = {"shuffle": by_shuffle, "hash": by_hash}


def split_dataset(
    source: str | Path,
    *,
    ratio: str = "2:1:7",
    seed: int = 42,
    by: Literal["shuffle", "hash"] = "shuffle",
    group: str | None = None,
) -> Splits:
    """Split a file or a folder of shards, on disk or at an `s3://` address.

    Identical items, and items with the same value in the field `group`, land in one split.
    """
    shares = parse_ratio(ratio)
    if by not in _METHODS:
        raise UserError(f"{by!r} is not a way to split; use {' or '.join(_METHODS)}")
    files = find_files(source)
    if _are_split(files):
        raise UserError(
            f"{source} is already split, and a new split would mix its test items into training; "
            "use it as it is, with no ratio, seed or method (`split_dir` in a campaign file)"
        )
    rows, sha256 = read_rows(files, group)
    parts = dict(zip(SPLIT_NAMES, _METHODS[by](rows, shares, seed), strict=True))
    if empty := [name for name, part in parts.items() if not part]:
        raise UserError(f"{source}: {_why_empty(empty, rows, ratio, group)}")
    name = _base_name(source)
    return Splits(parts, method=by, ratio=ratio, seed=seed, group=group, source=name, source_sha256=sha256)


def read_split_dir(source: str | Path, *, group: str | None = None) -> Splits:
    """Read `train/`, `val/` and `test/`, or files of those names. Splits that overlap are refused."""
    files = find_files(source)
    if any(_in_split_folder(file) for file in files):
        files = [file for file in files if len(file.path.parts) > 1 or _label(file).lower() in ALIASES]
    labelled: dict[str, list[DataFile]] = defaultdict(list)
    for file in files:
        labelled[_label(file)].append(file)
    try:
        labels = by_split(labelled)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None
    if missing := [name for name in SPLIT_NAMES if name not in labels]:
        raise UserError(f"{source} has no data for {' or '.join(missing)}")
    rows = {name: read_rows(labelled[labels[name]], group)[0] for name in SPLIT_NAMES}
    return Splits(rows, method="given", group=group, source=_base_name(source))


def is_split_dir(source: str | Path) -> bool:
    """Whether `source` is for `read_split_dir` rather than for `split_dataset`."""
    return _are_split(find_files(source))


def _are_split(files: Sequence[DataFile]) -> bool:
    """Shards that all bear one split's name, as hubs often publish them, are a raw data set."""
    labels = {_label(file).lower() for file in files}
    return len(labels) > 1 and not labels.isdisjoint(ALIASES)


def _in_split_folder(file: DataFile) -> bool:
    return len(file.path.parts) > 1 and _label(file).lower() in ALIASES


def _label(file: DataFile) -> str:
    """`train`, for each of `train/a.json`, `train.csv` and `train-00000-of-00002.parquet`."""
    if len(file.path.parts) > 1:
        return file.path.parts[0]
    return re.sub(r"[-_.]\d.*", "", file.path.stem)


def _base_name(source: str | Path) -> str:
    """A file's name need not be valid text, and the manifest's must be."""
    return Path(source).name.encode(errors="replace").decode()


def _why_empty(empty: list[SplitName], rows: list[Row], ratio: str, group: str | None) -> str:
    if len(rows) < len(SPLIT_NAMES):
        amount = ("there are no items", "one item is too few", "two items are too few")[len(rows)]
        return f"{amount} to split into train, val and test"
    groups = len({row.group for row in rows})
    kind = "distinct" if group is None else f"distinct by {group!r}"
    detail = f" ({groups} {kind})" if groups < len(rows) else ""
    return (
        f"{' and '.join(empty)} would be empty with {len(rows)} items{detail} at {ratio}; "
        "add items or change the ratio"
    )
