"""What a puzzle is, to the rest of the package."""

from collections.abc import Hashable
from random import Random
from typing import Any, Literal, Protocol, Self

Direction = Literal["Up", "Down", "Left", "Right"]
Moves = tuple[Direction, ...]

OFFSETS: dict[Direction, tuple[int, int]] = {
    "Up": (-1, 0),
    "Down": (1, 0),
    "Left": (0, -1),
    "Right": (0, 1),
}
DIRECTIONS: Moves = tuple(OFFSETS)


class Puzzle(Hashable, Protocol):
    """One immutable state of a puzzle. Equal states must look and behave alike."""

    @classmethod
    def parse(cls, initial_state: Any) -> Self:
        """Read an item's `initial_state`, or what `text` wrote. Raise `ValueError` if malformed."""

    @property
    def rules(self) -> str:
        """The goal and the meaning of the board's symbols, for the prompt."""

    @property
    def solved(self) -> bool:
        """Whether the goal is reached."""

    def step(self, direction: Direction) -> Self:
        """The state after one move; an equal state if the move is blocked."""

    def text(self) -> str:
        """The board, one line a row."""

    def png(self) -> bytes:
        """The board as a picture."""

    def solve(self) -> Moves | None:
        """Moves that solve it, or None if there are none. Raise `ValueError` to give up."""


class GeneratedPuzzle(Puzzle, Protocol):
    """A puzzle that can also make its own data set."""

    @classmethod
    def generate(cls, rng: Random, moves: int, **options: int) -> Self | None:
        """A puzzle whose shortest solution has `moves` moves, or None if this draw gave none."""

    def canonical(self) -> Hashable:
        """A value that this puzzle shares with its rotations and mirror images, and no other."""
