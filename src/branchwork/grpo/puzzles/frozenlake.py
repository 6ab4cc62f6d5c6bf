"""FrozenLake, not slippery: walk to the goal without falling into a hole."""

from random import Random
from typing import NamedTuple

from branchwork.grpo.puzzles.drawing import Tile, draw
from branchwork.grpo.puzzles.grid import least_symmetry, neighbour, read_rows
from branchwork.grpo.puzzles.protocol import Direction, Moves
from branchwork.grpo.puzzles.solver import search

_HOLE_SHARE = 0.25
_WITH_PLAYER = {"F": "S", "H": "X", "G": "W"}
_WITHOUT_PLAYER = str.maketrans("SXW", "FHG")
_TILES = {
    "F": Tile("white"),
    "H": Tile("black"),
    "G": Tile("lightgreen"),
    "S": Tile("white", "circle", "royalblue"),
    "X": Tile("black", "circle", "royalblue"),
    "W": Tile("lightgreen", "circle", "royalblue"),
}


class FrozenLake(NamedTuple):
    """The lake's cells, row by row, and the cell that the player is on."""

    lake: str
    width: int
    player: int

    @classmethod
    def parse(cls, initial_state: object) -> "FrozenLake":
        """Read a map in Gymnasium's letters."""
        rows = read_rows(initial_state, "".join(_TILES))
        if len(set(map(len, rows))) > 1:
            raise ValueError("the rows differ in length")
        board = "".join(rows)
        players = [cell for cell, symbol in enumerate(board) if symbol in _WITH_PLAYER.values()]
        if len(players) != 1:
            raise ValueError(f"a lake has one start (S), and this has {len(players)}")
        return cls(board.translate(_WITHOUT_PLAYER), len(rows[0]), players[0])

    @classmethod
    def generate(cls, rng: Random, moves: int, size: int = 5) -> "FrozenLake | None":
        """Scatter holes, and keep the lake if its shortest way has the length asked for."""
        lake = ["H" if rng.random() < _HOLE_SHARE else "F" for _ in range(size * size)]
        player, goal = rng.sample(range(size * size), 2)
        lake[player], lake[goal] = "F", "G"
        puzzle = cls("".join(lake), size, player)
        return puzzle if len(puzzle.solve() or ()) == moves else None

    @property
    def rules(self) -> str:
        """The goal and the symbols."""
        return (
            "FrozenLake: walk to the goal. You cannot leave a hole. F is ice (white), H a hole "
            "(black), G the goal (green), S you (blue circle), X you in a hole, W you on the goal."
        )

    @property
    def solved(self) -> bool:
        """Whether the player is on a goal."""
        return self.lake[self.player] == "G"

    def step(self, direction: Direction) -> "FrozenLake":
        """Walk. In a hole every move is blocked."""
        ahead = neighbour(self.player, direction, len(self.lake) // self.width, self.width)
        if ahead is None or self.lake[self.player] == "H":
            return self
        return self._replace(player=ahead)

    def text(self) -> str:
        """The map, with the player on it."""
        lake, width, player = self
        board = lake[:player] + _WITH_PLAYER[lake[player]] + lake[player + 1 :]
        return "\n".join(board[start : start + width] for start in range(0, len(board), width))

    def png(self) -> bytes:
        """The map in the colours that `rules` names."""
        return draw([[_TILES[symbol] for symbol in row] for row in self.text().splitlines()])

    def solve(self) -> Moves | None:
        """The shortest way round the holes."""
        return search(self)

    def canonical(self) -> tuple[str, ...]:
        """The same for all eight rotations and mirror images."""
        return least_symmetry(self.text().splitlines())
