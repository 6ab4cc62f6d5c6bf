"""FifteenPuzzle: slide the tiles into order."""

import math
import re
from itertools import combinations
from random import Random
from typing import NamedTuple

from branchwork.grpo.puzzles.drawing import Tile, draw
from branchwork.grpo.puzzles.grid import neighbour
from branchwork.grpo.puzzles.protocol import DIRECTIONS, Direction, Moves
from branchwork.grpo.puzzles.solver import search


class Fifteen(NamedTuple):
    """The tiles of a square board, row by row, with 0 for the blank."""

    tiles: tuple[int, ...]

    @classmethod
    def parse(cls, initial_state: object) -> "Fifteen":
        """Read numbers in text, in a list or in a list of rows. The blank is 0 or `_`."""
        words = re.findall(r"[^\s,\[\]()'\"]+", str(initial_state))
        for word in words:
            if word != "_" and not word.isdecimal():
                raise ValueError(f"{word!r} is neither a tile's number nor the blank (0 or _)")
        tiles = tuple(0 if word == "_" else int(word) for word in words)
        if len(tiles) < 4 or math.isqrt(len(tiles)) ** 2 != len(tiles):
            raise ValueError(f"{len(tiles)} tiles do not make a square board")
        if missing := set(range(len(tiles))).difference(tiles):
            raise ValueError(f"tile {min(missing)} is missing")
        return cls(tiles)

    @classmethod
    def generate(cls, rng: Random, moves: int, size: int = 4) -> "Fifteen | None":
        """Walk away from the solved board, and keep the end if there is no shorter way back."""
        walk = [cls((*range(1, size * size), 0))]
        for _ in range(moves):
            onward = [state for state in map(walk[-1].step, DIRECTIONS) if state not in walk]
            if not onward:
                return None
            walk.append(rng.choice(onward))
        return walk[-1] if len(walk[-1].solve() or ()) == moves else None

    @property
    def size(self) -> int:
        """Tiles in a row."""
        return math.isqrt(len(self.tiles))

    @property
    def rules(self) -> str:
        """The goal and the symbols."""
        return (
            "Sliding puzzle: put the tiles in order, row by row, with the blank (_) last. "
            "A direction moves the blank."
        )

    @property
    def solved(self) -> bool:
        """Whether the tiles are in order."""
        return self.tiles == (*range(1, len(self.tiles)), 0)

    def step(self, direction: Direction) -> "Fifteen":
        """Move the blank."""
        blank = self.tiles.index(0)
        other = neighbour(blank, direction, self.size, self.size)
        if other is None:
            return self
        tiles = list(self.tiles)
        tiles[blank], tiles[other] = tiles[other], 0
        return Fifteen(tuple(tiles))

    def text(self) -> str:
        """Numbers in columns."""
        return "\n".join(" ".join(f"{tile or '_':>2}" for tile in row) for row in self._rows())

    def png(self) -> bytes:
        """Numbered tiles, and a dark blank."""
        return draw(
            [
                [Tile("wheat", label=str(tile)) if tile else Tile("dimgrey") for tile in row]
                for row in self._rows()
            ]
        )

    def solve(self) -> Moves | None:
        """Half of all boards cannot be solved; their parity tells (Johnson and Story, 1879)."""
        inversions = sum(a > b > 0 for a, b in combinations(self.tiles, 2))
        rows_below_blank = self.size - 1 - self.tiles.index(0) // self.size
        if (inversions + (self.size - 1) * rows_below_blank) % 2:
            return None
        return search(self, Fifteen._distance)

    def canonical(self) -> tuple[int, ...]:
        """The one symmetry that keeps the goal: mirror in the diagonal, and renumber to match."""
        size = self.size
        mirror = [column * size + row for row in range(size) for column in range(size)]
        mirrored = (self.tiles[cell] for cell in mirror)
        return min(self.tiles, tuple(mirror[tile - 1] + 1 if tile else 0 for tile in mirrored))

    def _rows(self) -> list[tuple[int, ...]]:
        size = self.size
        return [self.tiles[row * size : (row + 1) * size] for row in range(size)]

    def _distance(self) -> int:
        size = self.size
        return sum(
            abs(cell // size - (tile - 1) // size) + abs(cell % size - (tile - 1) % size)
            for cell, tile in enumerate(self.tiles)
            if tile
        )
