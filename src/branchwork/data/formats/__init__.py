"""One reader for each file format: a binary file in, its items and their places out."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

from branchwork.data.formats.delimited import read_delimited
from branchwork.data.formats.json_text import read_json, read_json_lines
from branchwork.data.formats.parquet import read_parquet
from branchwork.data.items import Item

Reader = Callable[[BinaryIO, str], Iterator[tuple[str, Item]]]

READERS: dict[str, Reader] = {
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".csv": read_delimited,
    ".tsv": partial(read_delimited, prefer_tabs=True),
    ".parquet": read_parquet,
}
