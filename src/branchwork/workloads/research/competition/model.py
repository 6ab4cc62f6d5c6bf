"""A competition, once its folder has been read."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa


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
    folder: Path = Path()

    @property
    def predicted(self) -> tuple[str, ...]:
        """The sample's other columns, in the order of `classes` if there are any, and else of `targets`."""
        return tuple(name for name in self.sample.column_names if name not in self.ids)
