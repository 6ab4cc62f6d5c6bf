"""Reading a file into a table of text, and writing such a table as plain CSV."""

import json
import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from branchwork.config.data import ReadOptions
from branchwork.data.items import Item
from branchwork.data.reading import file_items
from branchwork.data.sources import DataFile
from branchwork.errors import UserError
from branchwork.workloads.research.competition.columns import holds_any, plain_numbers
from branchwork.workloads.research.competition.options import CompetitionOptions

_PANDAS_INDEX = "Unnamed: 0"
_BATCH_ROWS = 1000


class TableReader:
    """Reads the tables of one folder, and collects the files that are stored within them in `embedded`."""

    def __init__(self, folder: Path, options: CompetitionOptions) -> None:
        self.folder, self._options = folder, options
        self.embedded: dict[str, bytes] = {}

    def read(self, name: str, **changes: Any) -> pa.Table:
        """The file `name`, with `changes` to the options. Raises UserError if it is no table or is empty."""
        path = self.folder / name
        file = DataFile(str(path), str(self.folder), PurePosixPath(name), partial(path.open, "rb"))
        options: ReadOptions = self._options.model_copy(update=changes)
        batches = list(_batches(file_items(file, options, self.embedded)))
        if not batches:
            raise UserError(f"{path} has no rows")
        table = pa.concat_tables(batches, promote_options="default")
        names = [column for column in table.column_names if column != _PANDAS_INDEX]
        table = pa.table({column: table[column].fill_null("") for column in names})
        return plain_numbers(table, str(path), self._options.decimal)


def write_csv(table: pa.Table, path: Path) -> None:
    """Write UTF-8 with commas, and with quotes only around the cells that need them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    header = pa.table({name: [name] for name in table.column_names})
    with path.open("w", encoding="utf-8", newline="") as file:
        for batch in chain(header.to_batches(), table.to_batches(10 * _BATCH_ROWS)):
            lines = pc.binary_join_element_wise(*map(_quoted, batch.columns), ",").to_pylist()
            file.writelines((line or '""') + "\n" for line in lines)


def _quoted(cells: pa.Array) -> pa.Array:
    if not holds_any(cells, b',"\r\n'):
        return cells
    enclosed = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, '[,"\r\n]'), enclosed, cells)


def _batches(located: Iterator[tuple[str, Item]]) -> Iterable[pa.Table]:
    while batch := list(islice(located, _BATCH_ROWS)):
        for place, item in batch:
            if not isinstance(item, dict):
                raise UserError(f"{place} is not a row with named columns")
        items = [item for _, item in batch]
        columns = pa.struct([(name, pa.string()) for name in dict.fromkeys(chain.from_iterable(items))])
        try:
            rows = pa.array(items, columns)
        except (pa.ArrowTypeError, UnicodeError):  # JSON and Parquet have other values than text
            rows = pa.array([{name: _text(value) for name, value in item.items()} for item in items], columns)
        yield pa.Table.from_struct_array(rows)


def _text(value: Any) -> bytes:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return b""
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return str(value).encode(errors="replace")  # half of a surrogate pair has no UTF-8 form
