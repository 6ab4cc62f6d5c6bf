"""Train, val and test items that are known not to overlap."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, Self

from branchwork.data.items import Item, Row, make_rows
from branchwork.data.manifest import Manifest
from branchwork.data.names import SPLIT_NAMES, SplitName, by_split, split_name
from branchwork.data.writing import json_array, write_split_dir
from branchwork.errors import UserError


class Splits:
    """Made by `split_dataset`, `read_split_dir` or `Splits.from_items`."""

    def __init__(self, rows: Mapping[SplitName, Sequence[Row]], **origin: Any) -> None:
        """`origin` holds the manifest's fields that say where the rows came from."""
        for name in SPLIT_NAMES:
            if not rows.get(name):
                raise UserError(f"{origin.get('source', 'the data')} has no {name} items")
        _refuse_overlap(rows, origin.get("group"))
        self._rows = rows
        self._decoded: dict[SplitName, list[Item]] = {}
        self.manifest = Manifest(
            counts={name: len(rows[name]) for name in SPLIT_NAMES},
            items_sha256={name: _sha256(json_array(rows[name])) for name in SPLIT_NAMES},
            **origin,
        )

    @classmethod
    def from_items(cls, items: Mapping[str, Iterable[Item]]) -> Self:
        """Splits that were made elsewhere, by name. Empty or overlapping ones are refused."""
        rows = {
            split: make_rows(
                ((f"{name} item {number}", item) for number, item in enumerate(items[name], 1)),
                group=None,
            )
            for split, name in by_split(items).items()
        }
        return cls(rows, method="given")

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

    def jsonl(self, name: str) -> bytes:
        """One split as JSON Lines, with no other character at which a script might see a line end."""
        text = b"\n".join(row.line for row in self._rows[split_name(name)]) + b"\n"
        for separator in "\x85\u2028\u2029":
            text = text.replace(separator.encode(), b"\\u%04x" % ord(separator))
        return text

    def write(self, folder: str | Path) -> None:
        """Write a split folder. It replaces an untouched earlier split, and nothing else."""
        write_split_dir(Path(folder).expanduser(), self._rows, self.manifest)


def _refuse_overlap(rows: Mapping[SplitName, Sequence[Row]], group: str | None) -> None:
    for first, second in combinations(SPLIT_NAMES, 2):
        taken = {row.group for row in rows[first]}
        shared = {row.group: row for row in rows[second] if row.group in taken}
        if shared:
            noun = "item" if group is None else f"{group!r} group"
            subject = f"1 {noun} is" if len(shared) == 1 else f"{len(shared)} {noun}s are"
            example = next(iter(shared.values())).line.decode()
            shown = example if len(example) <= 120 else f"{example[:117]}..."
            raise UserError(f"{subject} in both {first} and {second}, for example {shown}")


def _sha256(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
