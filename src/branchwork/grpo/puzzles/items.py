"""Puzzles as the items of a data set: reading, checking and generating them."""

import pkgutil
from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple, Self, cast

from pydantic import PositiveInt, model_validator

from branchwork.config.base import Frozen
from branchwork.errors import UserError, suggestion
from branchwork.grpo.puzzles.fifteen import Fifteen
from branchwork.grpo.puzzles.frozenlake import FrozenLake
from branchwork.grpo.puzzles.protocol import GeneratedPuzzle, Moves, Puzzle
from branchwork.grpo.puzzles.sokoban import Sokoban
from branchwork.runtime.seeds import derive_seed

PUZZLES: dict[str, type[GeneratedPuzzle]] = {"sokoban": Sokoban, "fifteen": Fifteen, "frozenlake": FrozenLake}
_PATIENCE = 5_000  # draws in a row that give nothing new


class Level(NamedTuple):
    """An item, read."""

    task_id: str
    start: Puzzle


def puzzle_class(name: str) -> type[Puzzle]:
    """A built-in puzzle by name, or a user's as `module:Class`."""
    if name in PUZZLES:
        return PUZZLES[name]
    if ":" not in name:
        raise UserError(f"unknown puzzle {name!r}; {suggestion(name, [*PUZZLES, 'module:Class'])}")
    try:
        return cast(type[Puzzle], pkgutil.resolve_name(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot load the puzzle {name!r}: {error}") from None


@lru_cache(maxsize=2**16)
def solution(puzzle: Puzzle) -> Moves:
    """The solver's answer, for a puzzle that can be trained on."""
    moves = puzzle.solve()
    if not moves:
        raise ValueError("the puzzle cannot be solved" if moves is None else "the puzzle is solved already")
    return moves


def read_levels(puzzle: str, items: Iterable[Any], *, check: bool = False) -> list[Level]:
    """Read items, refusing a malformed one by name, and with `check` an unsolvable one too."""
    kind = puzzle_class(puzzle)
    levels = []
    for number, item in enumerate(items, start=1):
        fields = item if isinstance(item, Mapping) else {}
        name = repr(fields["task_id"]) if "task_id" in fields else number
        if missing := [key for key in ("task_id", "initial_state") if key not in fields]:
            raise UserError(f"item {name} has no {' and no '.join(missing)}")
        try:
            levels.append(Level(str(item["task_id"]), kind.parse(item["initial_state"])))
            if check:
                solution(levels[-1].start)
        except ValueError as error:
            raise UserError(f"item {name}: {error}") from None
    return levels


class Generator(Frozen):
    """How many puzzles to make, and how long their shortest solutions are."""

    train: PositiveInt = 1000
    val: PositiveInt = 200
    test: PositiveInt = 200
    min_moves: PositiveInt = 3
    max_moves: PositiveInt = 8
    options: dict[str, PositiveInt] = {}
    """For the puzzle's own `generate`, such as `size` and `boxes`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_moves > self.max_moves:
            raise UserError(f"min_moves ({self.min_moves}) is above max_moves ({self.max_moves})")
        return self

    def splits(self, puzzle: str, seed: int) -> dict[str, list[dict[str, Any]]]:
        """Items for each split. No two are the same puzzle, even when turned or mirrored."""
        items = self.draw(puzzle, self.train + self.val + self.test, seed)
        return {
            split: [{"task_id": f"{split}-{number}", **items.pop()} for number in range(count)]
            for split, count in (("train", self.train), ("val", self.val), ("test", self.test))
        }

    def draw(self, name: str, count: int, seed: int) -> list[dict[str, Any]]:
        """Generate `count` different puzzles, each as its `initial_state` and its `shortest` length."""
        rng = Random(derive_seed(seed, "puzzles"))
        kind = cast(type[GeneratedPuzzle], puzzle_class(name))
        if not hasattr(kind, "generate"):
            raise UserError(f"{name} has no generate method, so the campaign needs data")
        items: dict[Hashable, dict[str, Any]] = {}
        while len(items) < count:
            for _ in range(_PATIENCE):
                moves = rng.randint(self.min_moves, self.max_moves)
                try:
                    puzzle = kind.generate(rng, moves, **self.options)
                except (TypeError, ValueError) as error:
                    raise UserError(f"cannot generate {name} with {self.options}: {error}") from None
                if puzzle is not None and (key := puzzle.canonical()) not in items:
                    items[key] = {"initial_state": puzzle.text(), "shortest": moves}
                    break
            else:
                raise UserError(
                    f"found only {len(items)} different {name} puzzles of {self.min_moves} to "
                    f"{self.max_moves} moves, and {count} are needed: ask for fewer, or allow more moves"
                )
        drawn = list(items.values())
        rng.shuffle(drawn)  # short puzzles run out first, and every split should have its share
        return drawn
