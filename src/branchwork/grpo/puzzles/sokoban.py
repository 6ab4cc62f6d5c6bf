"""Sokoban: push every box onto a goal."""

import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from branchwork.grpo.puzzles.drawing import Tile, draw
from branchwork.grpo.puzzles.grid import least_symmetry, read_rows
from branchwork.grpo.puzzles.protocol import OFFSETS, Direction, Moves
from branchwork.grpo.puzzles.solver import search

Cells = frozenset[int]

SYMBOLS = "#@+$*. -_"
_TILES = {
    "#": Tile("dimgrey"),
    "_": Tile("white"),
    ".": Tile("lightgreen"),
    "$": Tile("white", "square", "darkorange"),
    "*": Tile("lightgreen", "square", "darkorange"),
    "@": Tile("white", "circle", "royalblue"),
    "+": Tile("lightgreen", "circle", "royalblue"),
}


class Sokoban(NamedTuple):
    """Cells are numbered row by row. The floor never touches the edge of the board."""

    height: int
    width: int
    floor: Cells
    goals: Cells
    boxes: Cells
    player: int

    @classmethod
    def parse(cls, initial_state: object) -> "Sokoban":
        """Read one level in XSB notation."""
        rows = read_rows(initial_state, SYMBOLS)
        height, width = len(rows), max(map(len, rows))
        board = "".join(row.ljust(width) for row in rows)

        def find(symbols: str) -> Cells:
            return frozenset(cell for cell, symbol in enumerate(board) if symbol in symbols)

        players, boxes, goals = find("@+"), find("$*"), find(".*+")
        if len(players) != 1:
            raise ValueError(f"a level has one player (@ or +), and this has {len(players)}")
        if not boxes or len(boxes) != len(goals):
            raise ValueError(f"the level has {len(boxes)} boxes and {len(goals)} goals")
        (player,) = players
        floor = _enclosure(player, find("#"), height, width) | boxes | goals
        return cls(height, width, floor, goals, boxes, player)

    @classmethod
    def generate(cls, rng: Random, moves: int, size: int = 6, boxes: int = 1) -> "Sokoban | None":
        """Draw a room, and search backwards from all its solved states, breadth first."""
        inside = [row * size + column for row in range(1, size - 1) for column in range(1, size - 1)]
        cells = rng.sample(inside, len(inside) - rng.randint(0, len(inside) // 4))
        floor, goals = frozenset(cells), frozenset(cells[:boxes])
        layer = [(player, goals) for player in cells[boxes:]]
        seen = set(layer)
        for _ in range(moves):
            earlier = (before for state in layer for before in _undo(*state, floor, size))
            layer = [state for state in dict.fromkeys(earlier) if state not in seen]
            seen.update(layer)
        if not layer:
            return None
        player, placed = rng.choice(layer)
        floor = _enclosure(player, frozenset(range(size * size)) - floor, size, size)
        return cls(size, size, floor | placed | goals, goals, placed, player)

    @property
    def rules(self) -> str:
        """The goal and the symbols."""
        return (
            "Sokoban: push every box onto a goal. You cannot pull a box or push two at once. "
            "# is a wall (grey), _ floor (white), . a goal (green), $ a box (orange square), "
            "* a box on a goal, @ you (blue circle) and + you on a goal."
        )

    @property
    def solved(self) -> bool:
        """Whether every box is on a goal."""
        return self.boxes == self.goals

    def step(self, direction: Direction) -> "Sokoban":
        """Walk, pushing a box if there is floor behind it."""
        height, width, floor, goals, boxes, player = self
        down, right = OFFSETS[direction]
        ahead = player + down * width + right
        if ahead not in floor:
            return self
        if ahead in boxes:
            behind = 2 * ahead - player
            if behind not in floor or behind in boxes:
                return self
            boxes = boxes - {ahead} | {behind}
        return Sokoban(height, width, floor, goals, boxes, ahead)

    def text(self) -> str:
        """XSB, with `_` for floor, and walls wherever the player can never go."""
        board = ["#"] * (self.height * self.width)
        for cell in self.floor:
            plain, on_goal = "@+" if cell == self.player else "$*" if cell in self.boxes else "_."
            board[cell] = on_goal if cell in self.goals else plain
        starts = range(0, len(board), self.width)
        return "\n".join("".join(board[start : start + self.width]) for start in starts)

    def png(self) -> bytes:
        """The board in the colours that `rules` names."""
        return draw([[_TILES[symbol] for symbol in row] for row in self.text().splitlines()])

    def solve(self) -> Moves | None:
        """Search, guided by the pushes that each box needs to reach its nearest goal."""
        pushes = dict.fromkeys(self.goals, 0)
        for cell in (queue := list(self.goals)):
            for stride in _strides(self.width):
                source, stand = cell + stride, cell + 2 * stride
                if source not in pushes and source in self.floor and stand in self.floor:
                    pushes[source] = pushes[cell] + 1
                    queue.append(source)
        return search(self, lambda state: sum(pushes.get(box, math.inf) for box in state.boxes))

    def canonical(self) -> tuple[str, ...]:
        """The same for all eight rotations and mirror images."""
        return least_symmetry(self.text().splitlines())


def _strides(width: int) -> tuple[int, ...]:
    return (-width, width, -1, 1)


def _enclosure(player: int, walls: Cells, height: int, width: int) -> Cells:
    """Where the player could walk if there were no boxes."""
    reached = {player}
    for cell in (queue := [player]):
        row, column = divmod(cell, width)
        if row in (0, height - 1) or column in (0, width - 1):
            raise ValueError(f"the walls are open at row {row + 1}, column {column + 1}")
        for stride in _strides(width):
            if cell + stride not in walls and cell + stride not in reached:
                reached.add(cell + stride)
                queue.append(cell + stride)
    return frozenset(reached)


def _undo(player: int, boxes: Cells, floor: Cells, width: int) -> Iterator[tuple[int, Cells]]:
    """Every position of player and boxes from which one move leads to this one."""
    for stride in _strides(width):
        before, pushed = player - stride, player + stride
        if before in floor and before not in boxes:
            yield before, boxes
            if pushed in boxes:
                yield before, boxes - {pushed} | {player}
