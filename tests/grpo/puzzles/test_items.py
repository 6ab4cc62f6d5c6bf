import io
from functools import reduce

import numpy as np
import pytest
from PIL import Image

from branchwork.errors import UserError
from branchwork.grpo import Generator, read_xsb
from branchwork.grpo.puzzles.fifteen import Fifteen
from branchwork.grpo.puzzles.items import puzzle_class, read_levels
from branchwork.grpo.puzzles.sokoban import Sokoban

LEVEL = "#####\n#@$.#\n#___#\n#####"


def boards(puzzle, splits):
    return [task.start for items in splits.values() for task in read_levels(puzzle, items)]


def test_boxoban_levels_load_and_render(shared_inputs):
    items = read_xsb(shared_inputs / "boxoban/unfiltered-test-100.txt")
    levels = [task.start for task in read_levels("sokoban", items)]
    assert len(set(levels)) == 100
    for item, level in zip(items, levels, strict=True):
        assert level.text() == item["initial_state"].replace(" ", "_")
        assert Image.open(io.BytesIO(level.png())).size == (480, 480)
    for level in levels[:5]:
        assert reduce(Sokoban.step, level.solve(), level).solved


@pytest.mark.parametrize(
    "text",
    [
        "{0}\n\n{0}",
        "\ufeff; one\n{0}\n; two\n{0}\n",
        "\n\n{0}  \n \t\n\n  ; two\n{0}\n\n",
        "Title: Two rooms\nAuthor: Nobody\n\n{0}\nTitle: 1\n\n{0}\nTitle: 2\n",
        "A small set, for #1 fans.\n##########\n\nLevel 1\n'First'\n{0}\n2\n{0}\n-----\n* the end *",
        ":: a ::\n# Set\n{0}\nComment:\nLike\n####\n#@.#\nComment-End:\nSolution\nrRdl\n{0}\nComment: easy",
        "{0}\nComment:\nno end mark\n\n{0} ; last row\nComment:\nmore\nComment-End:",
        "Run-length encoded\n5#|#@$.#|#3-#|5#\n\n5#\n#@$.#\n#3_#\n5#",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("floor", " -_")
def test_xsb_reads_the_same_however_it_was_saved(tmp_path, text, newline, floor):
    path = tmp_path / "set.xsb"
    path.write_bytes(text.format(LEVEL.replace("_", floor)).replace("\n", newline).encode())
    tasks = read_levels("sokoban", read_xsb(path))
    assert [(task.task_id, task.start.text()) for task in tasks] == [("set-1", LEVEL), ("set-2", LEVEL)]


def test_a_title_in_another_encoding_does_no_harm(tmp_path):
    (tmp_path / "set.xsb").write_bytes(f"Author: Fran\u00e7ois\n{LEVEL}".encode("latin-1"))
    assert [item["initial_state"] for item in read_xsb(tmp_path / "set.xsb")] == [LEVEL]


@pytest.mark.parametrize(("row", "cause"), [("#@B.#", "row 2 has 'B'"), ("#@$. ", "open at row 2")])
def test_a_mistyped_row_stays_in_its_level_which_is_refused(tmp_path, row, cause):
    (tmp_path / "set.xsb").write_text(f"Title: 1\n{LEVEL.replace('#@$.#', row)}\n\n{LEVEL}")
    items = read_xsb(tmp_path / "set.xsb")
    assert len(items) == 2
    with pytest.raises(UserError, match=f"'set-1'.*{cause}"):
        read_levels("sokoban", items)


@pytest.mark.parametrize("board", ["SF\nHG", "1 2\n_ 3"])
def test_other_puzzles_may_have_titles_too(tmp_path, board):
    (tmp_path / "set.txt").write_text(f"My boards\n\nTitle: 1\n{board}\n\nLevel 2\n{board}")
    assert [item["initial_state"] for item in read_xsb(tmp_path / "set.txt")] == [board, board]


def test_ragged_rows_are_filled_with_wall():
    level = Sokoban.parse("  ###\n###.#\n#@$ ##\n####")
    assert level.text() == "######\n###.##\n#@$_##\n######"


@pytest.mark.parametrize("content", [b"; nothing\n", LEVEL.encode("utf-16")])
def test_a_file_without_readable_levels_is_refused(tmp_path, content):
    (tmp_path / "set.xsb").write_bytes(content)
    with pytest.raises(UserError, match=r"set\.xsb"):
        read_xsb(tmp_path / "set.xsb")


@pytest.mark.parametrize("state", ["1 2\n_ 3", "1,2,0,3", [1, 2, 0, 3], [[1, 2], [0, 3]], ["1 2", "0 3"]])
def test_fifteen_reads_text_and_lists(state):
    assert Fifteen.parse(state).tiles == (1, 2, 0, 3)


@pytest.mark.parametrize(
    ("puzzle", "state", "cause"),
    [
        ("sokoban", None, "a board is text"),
        ("sokoban", " \n", "empty"),
        ("sokoban", LEVEL.replace("$", "B"), "row 2 has 'B'"),
        ("sokoban", LEVEL.replace("@", " "), "one player"),
        ("sokoban", LEVEL.replace("___", "_$_"), "2 boxes and 1 goals"),
        ("sokoban", LEVEL.replace("#___#", "#____"), "open at row 3, column 5"),
        ("sokoban", LEVEL.replace("@$.", "$@."), "cannot be solved"),
        ("sokoban", LEVEL.replace("$.", "*_"), "solved already"),
        ("fifteen", [1, 2, 0], "3 tiles"),
        ("fifteen", [1, 1, 2, 0], "tile 3 is missing"),
        ("fifteen", [1, 2, -3, 0], "'-3' is neither"),
        ("fifteen", [*range(1, 14), 15, 14, 0], "cannot be solved"),
        ("frozenlake", ["SF", "G"], "differ in length"),
        ("frozenlake", "FFG", "one start"),
        ("frozenlake", "SHG", "cannot be solved"),
    ],
)
def test_a_bad_puzzle_is_refused_by_name(puzzle, state, cause):
    with pytest.raises(UserError, match=f"item 'p7': .*{cause}"):
        read_levels(puzzle, [{"task_id": "p7", "initial_state": state}], check=True)


@pytest.mark.parametrize("item", [{"initial_state": LEVEL}, LEVEL, None])
def test_an_item_without_a_name_is_refused_by_place(item):
    with pytest.raises(UserError, match="item 2 has no task_id"):
        read_levels("sokoban", [{"task_id": 1, "initial_state": LEVEL}, item])


@pytest.mark.parametrize(("puzzle", "size"), [("sokoban", 5), ("frozenlake", 3)])
def test_no_puzzle_comes_twice_even_turned_or_mirrored(puzzle, size):
    generator = Generator(train=40, val=20, test=20, min_moves=2, max_moves=4, options={"size": size})
    seen = set()
    for board in boards(puzzle, generator.splits(puzzle, seed=0)):
        grid = np.array([list(row) for row in board.text().splitlines()])
        images = {np.rot90(side, turns).tobytes() for side in (grid, grid.T) for turns in range(4)}
        assert not images & seen
        seen |= images


def test_the_forty_boards_within_four_moves_make_twenty_mirror_pairs():
    generator = Generator(train=18, val=1, test=1, min_moves=1, max_moves=4)
    assert len(set(boards("fifteen", generator.splits("fifteen", seed=0)))) == 20
    with pytest.raises(UserError, match="found only 20 different fifteen puzzles"):
        generator.replace(train=19).splits("fifteen", seed=0)


def test_splits_depend_on_the_seed_alone():
    generator = Generator(train=5, val=2, test=3)
    splits = generator.splits("sokoban", seed=1)
    assert splits == generator.splits("sokoban", seed=1) != generator.splits("sokoban", seed=2)
    assert {name: len(items) for name, items in splits.items()} == {"train": 5, "val": 2, "test": 3}


def test_an_unknown_generator_option_is_named():
    with pytest.raises(UserError, match="boxes"):
        Generator(options={"boxes": 2}).splits("fifteen", seed=0)


@pytest.mark.parametrize(
    ("name", "cause"), [("sokban", "did you mean 'sokoban'"), ("nowhere:Maze", "nowhere")]
)
def test_an_unknown_puzzle_is_refused(name, cause):
    with pytest.raises(UserError, match=cause):
        puzzle_class(name)
