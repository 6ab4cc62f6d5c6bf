"""The two ways in: a raw data set with a ratio, or a folder that is already split."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from fractions import Fraction
from logging import getLogger
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from branchwork.config.base import explain
from branchwork.config.data import (
    DEFAULT_RATIO,
    DEFAULT_VAL_SHARE,
    Data,
    Method,
    Overlap,
    ReadOptions,
    SplitOptions,
)
from branchwork.config.ratio import parse_ratio
from branchwork.data.assign import Shares, by_class, by_hash, by_order, by_shuffle
from branchwork.data.item_files import ItemFiles
from branchwork.data.items import EncodedItem
from branchwork.data.keys import row_key
from branchwork.data.names import SPLIT_NAMES, SplitName
from branchwork.data.overlap import settle_overlap
from branchwork.data.reading import RowReader
from branchwork.data.repeats import join_repeats
from branchwork.data.sources import DataFile, find_files
from branchwork.data.split_folders import are_split, files_by_split, item_files_of, manifest_in
from branchwork.data.splits import Splits
from branchwork.errors import UserError

_METHODS = {"shuffle": by_shuffle, "hash": by_hash, "order": by_order}


def load_splits(data: Data, folder: Path) -> Splits:
    """The splits that a campaign's `data` section describes. Its paths are relative to `folder`.

    Raises `UserError` if the data cannot be read or split.
    """
    source = _resolve(data.path or data.split_dir or "", folder)
    splits = _read_split(source, data) if data.split_dir else _split(source, data)
    for name, files in splits._files.items():
        if folder.resolve().is_relative_to(Path(files.folder).resolve()):  # it holds the code too
            splits._files[name] = dataclasses.replace(files, whole=False)
    if data.data_dir is not None:
        place = _resolve(data.data_dir, folder)
        if not place.startswith("s3://") and not Path(place).is_dir():
            raise UserError(f"data.data_dir: there is no folder {place}")
        splits._files = {
            n: dataclasses.replace(f, folder=place, whole=True) for n, f in splits._files.items()
        }
    return splits


def split_dataset(
    source: str | Path,
    *,
    ratio: str = DEFAULT_RATIO,
    seed: int = 42,
    by: Method = "shuffle",
    group: str | None = None,
    stratify: str | None = None,
    order: str | None = None,
    **reading: Any,
) -> Splits:
    """Split a data set into train, val and test. Items that differ at most in their id land in one split.

    Args:
        source: A file or a folder of shards, on disk or at an `s3://` address.
        ratio: The shares of train, val and test. With `8:2:0` there is no test.
        seed: Seeds the shuffle or the hash.
        by: `shuffle`; `hash`, with which new rows move no old ones; or `order`.
        group: A field. Items with the same value in it land in one split.
        stratify: A field. Each of its values has the same share in each split.
        order: With `by="order"`, a field that holds a date or a number. The latest items go to test.
        **reading: `header`, `columns`, `skip_rows`, `quoting`, `separator`, `encoding` and `sheet`,
            for a file that leaves these in doubt.

    Raises:
        UserError: An option is wrong, the data cannot be read, or a split would be empty.
    """
    given = {"ratio": ratio, "seed": seed, "by": by, "group": group, "stratify": stratify, "order": order}
    return _split(source, _options(given, reading))


def read_split_dir(
    source: str | Path,
    *,
    group: str | None = None,
    overlap: Overlap = "refuse",
    val_share: float = DEFAULT_VAL_SHARE,
    seed: int = 42,
    by: Method = "shuffle",
    stratify: str | None = None,
    order: str | None = None,
    **reading: Any,
) -> Splits:
    """Read data that is already split. If it has no val, that is cut from train. It may have no test.

    Args:
        source: A folder with `train/`, `val/` and `test/`, or files of those names, on disk or on S3.
        group: A field whose values must not be in two splits.
        overlap: What to do with items that are in two splits: `refuse`, `keep`, or `drop` them from
            the earlier split.
        val_share: The share of train that becomes val, if there is no val.
        seed, by, stratify, order: How to cut that share, as for `split_dataset`.
        **reading: As for `split_dataset`.

    Raises:
        UserError: An option is wrong, the data cannot be read, or the splits overlap.
    """
    given = {"seed": seed, "by": by, "group": group, "stratify": stratify, "order": order}
    return _read_split(source, _options(given | {"overlap": overlap, "val_share": val_share}, reading))


def is_split_dir(source: str | Path) -> bool:
    """Whether `source` is for `read_split_dir` rather than for `split_dataset`."""
    return are_split(find_files(source))


def _options(given: Mapping[str, Any], reading: Mapping[str, Any]) -> SplitOptions:
    if given["by"] not in list(_METHODS):
        raise UserError(f"{given['by']!r} is not a way to split; use shuffle or hash, or order")
    try:
        ReadOptions(**reading)
        return SplitOptions(**given, **reading)
    except ValidationError as error:
        raise explain(error) from None


def _split(source: str | Path, options: SplitOptions) -> Splits:
    files, reader = find_files(source), RowReader(options)
    if are_split(files):
        raise UserError(
            f"{source} is already split, and a new split would mix its test items into training; "
            "read it as a split folder (`split_dir` in a campaign file, `read_split_dir` in Python, "
            "no --ratio on the command line), which cuts val from train if there is none"
        )
    rows, sha256 = reader.read(files, row_key(options))
    if options.group is None:
        [rows] = join_repeats([rows])
    parts = _divide(rows, parse_ratio(options.ratio), options, source, f"at {options.ratio}")
    return Splits(
        parts,
        dict.fromkeys(SPLIT_NAMES, _item_files(source, files, reader)),
        ratio=options.ratio,
        source_sha256=sha256,
        **_origin(source, options, divided=True),
    )


def _read_split(source: str | Path, options: SplitOptions) -> Splits:
    found, reader = find_files(source), RowReader(options)
    files, manifest = files_by_split(found, source), manifest_in(found[0].folder)
    cuts_val = "val" not in files
    cutting = ("seed", "by", "stratify", "val_share")
    if not cuts_val and (unused := options.model_dump(include=set(cutting), exclude_defaults=True)):
        raise UserError(f"{source} is already split, so {' and '.join(unused)} cannot apply")
    rows: dict[SplitName, Sequence[EncodedItem]] = {
        name: reader.read(files[name], row_key(options) if name == "train" else None)[0] for name in files
    }
    if "test" in rows and not rows["test"] and not (manifest and manifest.counts["test"] == 0):
        raise UserError(f"{source} has no test items; remove its empty test file if it is to have no test")
    if options.group is None:
        rows = dict(zip(rows, join_repeats(list(rows.values())), strict=True))
    rows = settle_overlap(rows, options.overlap, options.group)
    if cuts_val:
        share = Fraction(str(options.val_share))
        cut = _divide(rows["train"], (1 - share, share, Fraction(0)), options, source, "in train")
        rows |= {"train": cut["train"], "val": cut["val"]}
    return Splits(
        rows,
        item_files_of(_item_files(source, found, reader), files, rows, manifest),
        val_share=options.val_share if cuts_val else None,
        overlap=None if options.overlap == "refuse" else options.overlap,
        **_origin(source, options, divided=cuts_val),
    )


def _divide(
    rows: Sequence[EncodedItem], shares: Shares, options: SplitOptions, source: str | Path, where: str
) -> dict[SplitName, Sequence[EncodedItem]]:
    method = _METHODS[options.by] if options.stratify is None else by_class
    parts: dict[SplitName, Sequence[EncodedItem]] = dict(
        zip(SPLIT_NAMES, method(rows, shares, options.seed), strict=True)
    )
    if empty := [name for name, share in zip(SPLIT_NAMES, shares, strict=True) if share and not parts[name]]:
        raise UserError(f"{source}: {_why_empty(empty, rows, options, where)}")
    if options.stratify and (absent := {row.key for row in rows} - {row.key for row in parts["train"]}):
        message = "train has no item for %d of the values of %r, such as %r, since they are too rare"
        getLogger(__name__).warning(message, len(absent), options.stratify, min(absent))
    return parts


def _origin(source: str | Path, options: SplitOptions, *, divided: bool) -> dict[str, Any]:
    """The manifest's fields that come from the options."""
    reading = options.model_dump(mode="json", include=set(ReadOptions.model_fields), exclude_defaults=True)
    return {
        "method": options.by if divided else "given",
        "seed": options.seed if divided and options.by != "order" else None,
        "reading": reading or None,
        "source": Path(source).name.encode(errors="replace").decode(),  # a file's name need not be valid text
        **options.model_dump(include={"group", "order", "stratify"}),
    }


def _item_files(source: str | Path, files: Sequence[DataFile], reader: RowReader) -> ItemFiles:
    is_folder = files[0].location != str(source)
    return ItemFiles(files[0].folder, is_folder, {f"{f.folder}/{f.path}" for f in files}, reader.embedded)


def _resolve(place: str, folder: Path) -> str:
    if place.startswith("s3://"):
        return place.rstrip("/")
    return os.fspath((folder / Path(place).expanduser()).absolute())


def _why_empty(empty: list[SplitName], rows: Sequence[EncodedItem], options: SplitOptions, where: str) -> str:
    if len(rows) < len(SPLIT_NAMES):
        amount = ("there are no items", "one item is too few", "two items are too few")[len(rows)]
        return f"{amount} to split into train, val and test"
    field = options.order or options.group
    groups = len({row.key if options.order else row.group for row in rows})
    kind = "distinct" if field is None else f"distinct by {field!r}"
    detail = f" ({groups} {kind})" if groups < len(rows) else ""
    return (
        f"{' and '.join(empty)} would be empty with {len(rows)} items{detail} {where}; "
        "add items or change the shares"
    )
