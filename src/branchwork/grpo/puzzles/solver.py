"""A* search (Hart, Nilsson and Raphael, 1968), made greedy where the exact search is too long."""

import heapq
import math
from collections.abc import Callable
from typing import TypeVar

from branchwork.grpo.puzzles.protocol import DIRECTIONS, Moves, Puzzle

P = TypeVar("P", bound=Puzzle)

# The weight of the estimate, and the states that a search with that weight may visit.
_ATTEMPTS = ((1, 5_000), (8, 1_000_000))


def search(start: P, estimate: Callable[[P], float] = lambda _: 0) -> Moves | None:
    """A solution, or None if there is none. It is a shortest one unless the puzzle is large.

    `estimate` must never exceed the moves that are left, and is infinite for a lost state.
    """
    for weight, limit in _ATTEMPTS:
        frontier: list[tuple[float, int, Moves, P]] = [(0, 0, (), start)]
        visited: set[P] = set()
        while frontier and len(visited) < limit:
            _, _, moves, state = heapq.heappop(frontier)
            if state.solved:
                return moves
            if state in visited:
                continue
            visited.add(state)
            depth = len(moves) + 1
            for direction in DIRECTIONS:
                after = state.step(direction)
                if after not in visited and (left := estimate(after)) < math.inf:
                    entry = (depth + weight * left, -depth, (*moves, direction), after)
                    heapq.heappush(frontier, entry)
        if not frontier:
            return None
    raise ValueError(f"the solver gave up after {limit:,} states")
