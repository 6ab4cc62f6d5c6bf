"""Parquet."""

from collections.abc import Iterator
from typing import Any

from branchwork.data.formats.opened import OpenedFile
from branchwork.data.items import Item
from branchwork.errors import UserError

_PANDAS_ROW_NUMBER = "__index_level_0__"  # it would make identical rows differ
_BYTE_COLUMNS = ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")


def read_parquet(file: OpenedFile) -> Iterator[tuple[str, Item]]:
    """One item a row, a batch at a time. A binary value becomes the path of a file that holds it."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(file.stream)
        columns = [column for column in table.schema_arrow.names if column != _PANDAS_ROW_NUMBER]
        if len(set(columns)) < len(columns):
            raise ValueError("two columns have the same name")
        binary = any(
            c.physical_type in _BYTE_COLUMNS and c.logical_type.type != "STRING" for c in table.schema
        )
        batches = table.iter_batches(batch_size=4096, columns=columns)
        items = (item for batch in batches for item in batch.to_pylist(maps_as_pydicts="strict"))
        for number, item in enumerate(items, start=1):
            if binary:
                item = {column: _with_paths(value, file) for column, value in item.items()}
            yield f"{file.name}, row {number}", item
    except (pa.ArrowException, OSError, KeyError, OverflowError, ValueError) as error:
        raise UserError(f"{file.name} cannot be read as Parquet: {error}") from None


def _with_paths(value: Any, file: OpenedFile) -> Any:
    match value:
        case bytes():
            return file.embed(value)
        case {"bytes": bytes(content), "path": str() | None as name} if len(value) == 2:
            return file.embed(content, name or "")  # a picture or a sound, as Hugging Face stores it
        case dict():
            return {key: _with_paths(inner, file) for key, inner in value.items()}
        case list():
            return [_with_paths(inner, file) for inner in value]
    return value
