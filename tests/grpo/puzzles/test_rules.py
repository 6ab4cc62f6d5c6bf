import io
from collections import deque
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from branchwork.grpo.puzzles.fifteen import Fifteen
from branchwork.grpo.puzzles.frozenlake import FrozenLake
from branchwork.grpo.puzzles.items import PUZZLES
from branchwork.grpo.puzzles.protocol import DIRECTIONS
from branchwork.grpo.puzzles.sokoban import Sokoban

every_puzzle = pytest.mark.parametrize("kind", PUZZLES.values())


def replay(state, moves):
    for move in moves:
        state = state.step(move)
    return state


def shortest_length(start):
    """Breadth-first search, which shares nothing with the solver but `step`."""
    queue, seen = deque([(start, 0)]), {start}
    while queue:
        state, length = queue.popleft()
        if state.solved:
            return length
        fresh = set(map(state.step, DIRECTIONS)) - seen
        seen |= fresh
        queue.extend((after, length + 1) for after in fresh)
    return None


def generated(kind, seed, moves, **options):
    rng = Random(seed)
    return next(puzzle for _ in range(2000) if (puzzle := kind.generate(rng, moves, **options)))


@every_puzzle
@settings(max_examples=40)
@given(seed=st.integers(), moves=st.integers(1, 7))
def test_the_solver_replays_to_solved_in_the_stated_number_of_moves(kind, seed, moves):
    puzzle = generated(kind, seed, moves)
    assert replay(puzzle, puzzle.solve()).solved
    assert len(puzzle.solve()) == shortest_length(puzzle) == moves


@pytest.mark.parametrize(("kind", "options"), [(Sokoban, {"boxes": 2}), (FrozenLake, {})])
@settings(max_examples=40)
@given(seed=st.integers(), walk=st.lists(st.sampled_from(DIRECTIONS), max_size=20))
def test_the_solver_finds_nothing_only_where_there_is_nothing(kind, options, seed, walk):
    state = replay(generated(kind, seed, 5, **options), walk)
    moves = state.solve()
    assert (None if moves is None else len(moves)) == shortest_length(state)


@settings(max_examples=4)
@given(tiles=st.permutations(range(16)))
def test_a_shuffled_fifteen_is_solved_or_else_its_twin_is(tiles):
    twin = [{1: 2, 2: 1}.get(tile, tile) for tile in tiles]
    (puzzle, moves), *others = [
        (p, m) for p in map(Fifteen.parse, (tiles, twin)) if (m := p.solve()) is not None
    ]
    assert not others
    assert replay(puzzle, moves).solved


@every_puzzle
@settings(max_examples=25)
@given(seed=st.integers(), walk=st.lists(st.sampled_from(DIRECTIONS), max_size=10))
def test_text_reads_back_as_the_same_state(kind, seed, walk):
    state = replay(generated(kind, seed, 4), walk)
    assert kind.parse(state.text()) == state


@every_puzzle
def test_a_move_changes_the_picture(kind):
    before = generated(kind, 0, 3)
    first, second = (Image.open(io.BytesIO(s.png())) for s in (before, before.step(before.solve()[0])))
    assert first.size == second.size
    assert first.tobytes() != second.tobytes()


@pytest.mark.parametrize(
    ("row", "after"),
    [
        ("#@_$.#", "#_@$.#"),
        ("#_@$.#", "#__@*#"),
        ("#_@*_#", "#__+$#"),
        ("#._@$#", "#._@$#"),
        ("#@$$..#", "#@$$..#"),
        ("#.$_@#", "#.$_@#"),
    ],
)
def test_sokoban_pushes_one_box_onto_free_floor(row, after):
    wall = "#" * len(row)
    assert Sokoban.parse([wall, row, wall]).step("Right").text().splitlines()[1] == after


def test_a_direction_moves_the_blank():
    start = Fifteen.parse([[1, 2], [0, 3]])
    assert start.step("Right").solved
    assert start.step("Left") == start.step("Down") == start


def test_nobody_leaves_a_hole():
    fallen = FrozenLake.parse("SHG").step("Right")
    assert fallen.text() == "FXG"
    assert {fallen.step(direction) for direction in DIRECTIONS} == {fallen}
