"""Reading a file into a table of text, and writing such a table as plain CSV."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from branchwork.data.formats.table import SAMPLE_ROWS
from branchwork.data.items import Item
from branchwork.data.reading import file_items
from branchwork.data.sources import DataFile
from branchwork.errors import UserError
from branchwork.workloads.research.competition.columns import all_match, holds_any
from branchwork.workloads.research.competition.decimals import plain_numbers
from branchwork.workloads.research.competition.options import CompetitionOptions

_PANDAS_INDEX = "Unnamed: 0"
_BATCH_ROWS = 1000
_LARGE_BYTES = 2**20
_CHECKED_LINES = 2 * SAMPLE_ROWS


class TableReader:
    """Reads the tables of one folder, and collects the files that are stored within them in `embedded`."""

    def __init__(self, folder: Path, options: CompetitionOptions) -> None:
        self.folder, self._options = folder, options
        self.embedded: dict[str, bytes] = {}

    def read(self, name: str, **changes: Any) -> pa.Table:
        """The file `name`, with `changes` to the options. Raises UserError if it is no table or is empty."""
        path, options = self.folder / name, self._options.model_copy(update=changes)

        def parse(opener: Callable[[], BinaryIO]) -> pa.Table:
            file = DataFile(str(path), str(self.folder), PurePosixPath(name), opener)
            if not (batches := list(_batches(file_items(file, options, self.embedded)))):
                raise UserError(f"{path} has no rows")
            return pa.concat_tables(batches, promote_options="default")

        is_large = path.suffix == ".csv" and path.stat().st_size > _LARGE_BYTES and not options.encoding
        table = (_plain_csv(path, parse) if is_large else None) or parse(lambda: path.open("rb"))
        if re.fullmatch(r"(?i)\s*(grand )?totals?:?\s*", table[0][-1].as_py() or "") and all_match(
            table[0][:-1], r"\d"
        ):
            raise UserError(f"the last row of {path} looks like a row of totals; delete it")
        names = [column for column in table.column_names if column != _PANDAS_INDEX]
        table = pa.table({column: table[column].fill_null("") for column in names})
        return plain_numbers(table, str(path), self._options.decimal)


def _plain_csv(path: Path, parse: Callable[[Callable[[], BinaryIO]], pa.Table]) -> pa.Table | None:
    """The table as Arrow's much faster reader gives it, if `parse` would give the same.

    That is so if both agree on the first rows and the last, and no row has a quote or could be one to skip.
    """
    with suppress(UserError, pa.ArrowInvalid), path.open("rb") as file:  # `parse` then explains the fault
        head = b"".join(islice(file, _CHECKED_LINES))
        file.seek(max(file.tell(), path.stat().st_size - _LARGE_BYTES))
        ends = parse(partial(BytesIO, head + file.read().rstrip().rpartition(b"\n")[2]))
        file.seek(head.find(b"\n") + 1)
        if any(b'"' in piece for piece in iter(partial(file.read, _LARGE_BYTES), b"")):
            return None
        table = pyarrow.csv.read_csv(
            path, convert_options=pyarrow.csv.ConvertOptions(column_types=ends.schema)
        )
        if pa.concat_tables([table[: len(ends) - 1], table[-1:]]).equals(ends):
            is_odd = pc.match_substring_regex(table[0], r"^($|[\s\pZ\x{feff}])")
            return None if pc.any(pc.or_(is_odd, pc.equal(table[0], ends.column_names[0]))).as_py() else table
    return None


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
