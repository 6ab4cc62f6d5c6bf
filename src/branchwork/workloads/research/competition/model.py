"""A competition, once its folder has been read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa


class RowFile(NamedTuple):
    """A picture, text or other file that belongs to a row."""

    source: str
    """Its path in the competition's folder."""
    name: str
    """Its path in `input/`."""
    name_in_test: str | None = None
    """Its path when the row is held back. None if real test rows have no such file, as with a mask."""


@dataclass(frozen=True, kw_only=True)
class FileColumn:
    """A column that names files."""

    name: str
    train: Sequence[Sequence[RowFile]]
    """The files of each labelled row."""
    test: Sequence[Sequence[RowFile]]
    cells_in_test: pa.Array
    """The cell of each labelled row when it is held back, such as test/1.png for train/1.png."""


@dataclass(frozen=True, kw_only=True)
class ExtraTable:
    """A table beside the training and test tables, without any column that holds labels."""

    name: str
    """Its path in `input/`."""
    table: pa.Table
    key: tuple[str, str] | None = None
    """If it is about training rows only: its column, and the training table's, that match them up."""
    for_test: "ExtraTable | None" = None
    """The table that says the same about the test's rows."""


@dataclass(frozen=True, kw_only=True)
class Competition:
    """Every cell of its tables is text, and never null. A number has a decimal point and no other mark."""

    description: str
    train: pa.Table
    """The labelled rows. Elsewhere, a row is a position in this table."""
    test: pa.Table
    """The rows to predict for the submission."""
    sample: pa.Table
    ids: tuple[str, ...]
    """The sample's columns that say which row a line is for. With none, lines are in the test's order."""
    targets: tuple[str, ...]
    """The columns of `train` that hold the labels."""
    classes: tuple[str, ...] = ()
    """If the sample has a column for each class of a single target: the label that each stands for."""
    id_columns: Mapping[str, str] = field(default_factory=dict)
    """The test's name for each of `ids` that it has. The test's rows are in the sample's order."""
    folder: Path = Path()
    file_columns: tuple[FileColumn, ...] = ()
    embedded: Mapping[str, bytes] = field(default_factory=dict)
    """Files that were stored within a table, by the path that their cell now holds."""
    extra_tables: tuple[ExtraTable, ...] = ()
    extra_files: tuple[str, ...] = ()
    """Other files of the folder that every run gets."""
    notes: tuple[str, ...] = ()
    """For the user: what was left out or changed as the folder was read."""

    @property
    def predicted(self) -> tuple[str, ...]:
        """The sample's other columns, in the order of `classes` if there are any, and else of `targets`."""
        return tuple(name for name in self.sample.column_names if name not in self.ids)
