"""Train, val and test items that are known not to overlap."""

import hashlib
import json
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args

from branchwork.config.data import Overlap
from branchwork.data.item_files import ItemFiles
from branchwork.data.items import EncodedItem, Item, identity_of, make_rows
from branchwork.data.manifest import Manifest
from branchwork.data.names import SPLIT_NAMES, SplitName, by_split, split_name
from branchwork.data.overlap import settle_overlap
from branchwork.data.split_folders import SAMPLE_ITEMS
from branchwork.data.writing import json_array, write_split_dir
from branchwork.errors import UserError


class Splits:
    """Made by `split_dataset`, `read_split_dir` or `Splits.from_items`. Only test may be empty."""

    def __init__(
        self,
        rows: Mapping[SplitName, Sequence[EncodedItem]],
        files: Mapping[SplitName, ItemFiles] | None = None,
        **origin: Any,
    ) -> None:
        """`origin` holds the manifest's fields that say where the rows came from."""
        for name in ("train", "val"):
            if not rows.get(name):
                raise UserError(f"{origin.get('source', 'the data')} has no {name} items")
        self._rows = {name: rows.get(name, ()) for name in SPLIT_NAMES}
        self._files = dict(files or {})
        self._decoded: dict[SplitName, list[Item]] = {}
        self.manifest = Manifest(
            counts={name: len(part) for name, part in self._rows.items()},
            items_sha256={name: _sha256(json_array(part)) for name, part in self._rows.items()},
            **origin,
        )

    @classmethod
    def from_items(cls, items: Mapping[str, Iterable[Item]], *, overlap: Overlap = "refuse") -> Self:
        """Splits that were made elsewhere.

        Args:
            items: JSON values under "train", "val" and "test". For no test, give it an empty list.
            overlap: What to do with items that are in two splits: `refuse`, `keep` or `drop`.

        Raises:
            UserError: A split is missing, train or val is empty, an item is not JSON, or splits overlap.
        """
        if not isinstance(items, Mapping) or not all(isinstance(part, Iterable) for part in items.values()):
            raise UserError('the items must be lists under the keys "train", "val" and "test"')
        if overlap not in get_args(Overlap):
            raise UserError(f"overlap must be refuse, keep or drop, not {overlap!r}")
        rows = {
            split: make_rows(
                ((f"{name} item {number}", item) for number, item in enumerate(items[name], 1)),
                group=None,
            )
            for split, name in by_split(items).items()
        }
        if "test" not in rows:
            raise UserError("the data has no test items; give an empty list if it is to have no test")
        return cls(settle_overlap(rows, overlap, None), method="given")

    def __getitem__(self, name: str) -> list[Item]:
        split = split_name(name)
        if split not in self._decoded:
            self._decoded[split] = json.loads(b"".join(json_array(self._rows[split])))
        return self._decoded[split]

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self.manifest.counts.items())
        return f"<Splits: {counts}>"

    @property
    def train(self) -> list[Item]:
        return self["train"]

    @property
    def val(self) -> list[Item]:
        return self["val"]

    @property
    def test(self) -> list[Item]:
        return self["test"]

    @cached_property
    def digest(self) -> str:
        """A hash of each split's items and their order, however their file was saved."""
        parts = (_sha256(row.identity for row in self._rows[name]) for name in SPLIT_NAMES)
        return _sha256(part.encode() for part in parts)

    @cached_property
    def files_version(self) -> str:
        """A suffix for a version, which changes with the files that items name. Empty if they name none."""
        found = [
            files.fingerprint(json.loads(row.line) for row in self._rows[name])
            for name, files in self._files.items()
        ]
        return f"+{_sha256([json.dumps(found).encode()])[:8]}" if any(found) else ""

    def jsonl(self, name: str) -> bytes:
        """One split as JSON Lines, with no other character at which a script might see a line end."""
        text = b"\n".join([*(row.line for row in self._rows[split_name(name)]), b""])
        for separator in "\x85\u2028\u2029":
            text = text.replace(separator.encode(), b"\\u%04x" % ord(separator))
        return text

    def test_positions_of(self, items: Iterable[Item]) -> list[int]:
        """The positions of the test items that are among `items`, or in a group with one that is."""
        identities = set(map(identity_of, items))
        groups = {row.group for row in self._rows["test"] if row.identity in identities}
        return [position for position, row in enumerate(self._rows["test"]) if row.group in groups]

    def without_test_items(self, positions: Container[int]) -> Self:
        """The same splits, less the test items at these positions."""
        test = [row for position, row in enumerate(self._rows["test"]) if position not in positions]
        return type(self)({**self._rows, "test": test}, self._files, method="given")

    def write(self, folder: str | Path) -> None:
        """Write a split folder, with the files that Parquet data held inside it.

        It replaces an untouched earlier split in `folder`. Raises `UserError` if anything else is in
        the way, or the folder cannot be written.
        """
        out, data_dirs = Path(folder).expanduser(), {}
        embedded = self._files["train"].embedded if self._files else {}
        for name, files in self._files.items():
            if not embedded and files.named_by(
                json.loads(row.line) for row in self._rows[name][:SAMPLE_ITEMS]
            ):
                relative = os.path.relpath(Path(files.folder).resolve(), out.resolve())
                data_dirs[name] = files.folder if files.on_s3 else relative
        write_split_dir(out, self._rows, self.manifest.replace(data_dirs=data_dirs or None), embedded)


def _sha256(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
