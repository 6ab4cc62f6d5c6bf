"""Parquet."""

from collections.abc import Iterator
from typing import BinaryIO

from branchwork.data.items import Item
from branchwork.errors import UserError

_PANDAS_ROW_NUMBER = "__index_level_0__"  # it would make identical rows differ


def read_parquet(file: BinaryIO, name: str) -> Iterator[tuple[str, Item]]:
    """One item a row, a batch at a time."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(file)
        columns = [column for column in table.schema_arrow.names if column != _PANDAS_ROW_NUMBER]
        if len(set(columns)) < len(columns):
            raise ValueError("two columns have the same name")
        batches = table.iter_batches(batch_size=4096, columns=columns)
        items = (item for batch in batches for item in batch.to_pylist(maps_as_pydicts="strict"))
        for number, item in enumerate(items, start=1):
            yield f"{name}, row {number}", item
    except (pa.ArrowException, OSError, KeyError, OverflowError, ValueError) as error:
        raise UserError(f"{name} cannot be read as Parquet: {error}") from None
