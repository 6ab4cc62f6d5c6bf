"""The terminal. Users' text is printed as text: no markup, and no escape that a terminal would obey."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from branchwork.runtime.controls import plain

__all__ = ["console", "plain", "say", "table"]


def console(*, stderr: bool = False) -> Console:
    """Into a pipe, lines are never wrapped or cut."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=10_000 if piped else None)


def say(text: object, style: str = "") -> None:
    """A message for the person, on standard error."""
    console(stderr=True).print(Text(plain(text), style), soft_wrap=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A cell that is a Rich `Text` keeps its style; None is blank."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        grid.add_column(Text(plain(column)), overflow="fold")
    for row in rows:
        grid.add_row(
            *(cell if isinstance(cell, Text) else Text(plain("" if cell is None else cell)) for cell in row)
        )
    return grid
