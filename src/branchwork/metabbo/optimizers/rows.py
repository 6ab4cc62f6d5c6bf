"""Dataclasses whose fields are all tensors with one row a run, handled as a table."""

from typing import Any, TypeVar

import torch
from torch import Tensor

Table = TypeVar("Table", bound=Any)


def take(table: Table, rows: Tensor) -> Table:
    taken: Table = type(table)(**{name: column.index_select(0, rows) for name, column in vars(table).items()})
    return taken


def put(table: Table, rows: Tensor, source: Table) -> None:
    for name, column in vars(table).items():
        column.index_copy_(0, rows, getattr(source, name))


def concatenate(first: Table, second: Table) -> Table:
    joined: Table = type(first)(
        **{name: torch.cat([column, getattr(second, name)]) for name, column in vars(first).items()}
    )
    return joined
