"""Boards as rows of characters."""

from collections.abc import Sequence

from branchwork.grpo.puzzles.protocol import OFFSETS, Direction


def read_rows(board: object, symbols: str) -> list[str]:
    """The rows of a board that is given as text or as a list of rows, without blank ones."""
    if isinstance(board, list | tuple) and all(isinstance(row, str) for row in board):
        board = "\n".join(board)
    if not isinstance(board, str):
        raise ValueError("a board is text, or a list of rows of text")
    rows = [row.rstrip() for row in board.splitlines() if row.strip()]
    if not rows:
        raise ValueError("the board is empty")
    for number, row in enumerate(rows, start=1):
        if unknown := set(row).difference(symbols):
            raise ValueError(f"row {number} has {min(unknown)!r}, which is not one of {symbols!r}")
    return rows


def neighbour(cell: int, direction: Direction, height: int, width: int) -> int | None:
    """The next cell, counting row by row, or None beyond the edge."""
    down, right = OFFSETS[direction]
    row, column = cell // width + down, cell % width + right
    return row * width + column if 0 <= row < height and 0 <= column < width else None


def least_symmetry(rows: Sequence[str]) -> tuple[str, ...]:
    """The first, in sorted order, of a board's eight rotations and mirror images."""
    transposed = ["".join(column) for column in zip(*rows, strict=True)]
    return min(
        tuple(row[::across] for row in board[::down])
        for board in (rows, transposed)
        for down in (1, -1)
        for across in (1, -1)
    )
