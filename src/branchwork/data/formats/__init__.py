"""One reader for each file format: an opened file in, its items and their places out."""

from collections.abc import Callable, Iterator
from functools import partial

from branchwork.data.formats.delimited import read_delimited
from branchwork.data.formats.json_text import read_json, read_json_lines
from branchwork.data.formats.opened import OpenedFile
from branchwork.data.formats.parquet import read_parquet
from branchwork.data.formats.workbook import read_workbook
from branchwork.data.items import Item

Reader = Callable[[OpenedFile], Iterator[tuple[str, Item]]]

READERS: dict[str, Reader] = {
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".csv": read_delimited,
    ".tsv": partial(read_delimited, prefer_tabs=True),
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
}
