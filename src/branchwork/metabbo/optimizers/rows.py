"""Dataclasses whose tensors all have one row a run, handled as a table. They may be nested."""

from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

Table = TypeVar("Table")


def take(table: Table, rows: Tensor) -> Table:
    taken: Table = _map(lambda column: column.index_select(0, rows), table)
    return taken


def concatenate(first: Table, second: Table) -> Table:
    joined: Table = _map(lambda *columns: torch.cat(columns), first, second)
    return joined


def put(table: Table, rows: Tensor, source: Table) -> None:
    _map(lambda column, new: column.index_copy_(0, rows, new), table, source)


def _map(change: Callable[..., Tensor], first: Any, *others: Any) -> Any:
    if isinstance(first, Tensor):
        return change(first, *others)
    if is_dataclass(first) and not isinstance(first, type):
        columns = zip(*(vars(table).values() for table in (first, *others)), strict=True)
        return type(first)(*(_map(change, *column) for column in columns))
    return first
