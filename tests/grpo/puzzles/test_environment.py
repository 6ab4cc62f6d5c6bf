import pytest

from branchwork.grpo import Message, Recipe, check_environment
from branchwork.grpo.puzzles.environment import BLOCKED, PuzzleEnvironment
from branchwork.grpo.puzzles.frozenlake import FrozenLake
from branchwork.grpo.puzzles.turns import Fault, write_answer, write_call
from branchwork.grpo.tasks import Task, start_conversation

LAKE = FrozenLake.parse("SFGF")
RIGHT = write_call("Right")


def played(*turns, max_turns=100, preset="strict"):
    recipe = Recipe(puzzle="frozenlake", max_turns=max_turns, reward=preset)
    conversation = start_conversation(recipe, Task("lake", {"initial_state": LAKE.text()}))
    for turn in turns:
        assert conversation.episode.ending is None
        conversation.respond(turn)
    return conversation.episode


def answer(words):
    return write_answer(tuple(words.split()))


def test_only_valid_moves_add_a_board_and_count_as_steps():
    episode = played(write_call("Up"), "Hello", RIGHT)
    assert episode.prompt.text.endswith("initial state:\n")
    assert [turn.replies[0] for turn in episode.turns] == [
        Message(BLOCKED),
        Message(Fault.NO_CALL.value),
        Message("after step 1:\n", LAKE.step("Right")),
    ]
    assert episode.ending is None


@pytest.mark.parametrize(
    ("turns", "ending"),
    [
        ([answer("Up")], "answer"),
        (["?", RIGHT], "max_turns"),
        ([RIGHT, RIGHT, answer("Right Right")], "answer"),
        ([RIGHT, RIGHT, RIGHT], "no_answer"),
    ],
)
def test_solving_earns_one_more_turn_even_at_the_limit(turns, ending):
    assert played(*turns, max_turns=2).ending == ending


def test_a_solved_puzzle_asks_for_the_answer_and_takes_no_more_moves():
    episode = played(RIGHT, RIGHT, RIGHT)
    assert "Give your answer" in episode.turns[1].replies[0].text
    assert episode.turns[1].replies[0].picture.solved
    assert not episode.turns[2].replies


@pytest.mark.parametrize(
    ("turns", "spagent", "strict"),
    [
        pytest.param([RIGHT, RIGHT, answer("Right Right")], 1.5, 2.0, id="perfect"),
        pytest.param([answer("Right Right")], 1.5, 1.5, id="no tool"),
        pytest.param(["<answer>Right Right</answer>"], 1.2, 1.2, id="no thought"),
        pytest.param([answer("Left")], 0.5, 0.5, id="gives up"),
        pytest.param([RIGHT, RIGHT, RIGHT], 0.3, 0.8, id="forgets to answer"),
        pytest.param([answer("Right Right Right")], 1.5, 0.5, id="passes through"),
        pytest.param([answer("Up " * 6 + "Right Right")], 1.5, 1.5, id="at the cap"),
        pytest.param([answer("Up " * 7 + "Right Right")], 1.5, 0.5, id="too long"),
        pytest.param([answer("East")], 0.3, 0.3, id="no directions"),
        pytest.param(["?"], 0, 0, id="nothing"),
    ],
)
def test_rewards(turns, spagent, strict):
    assert played(*turns, max_turns=len(turns), preset="spagent").total == pytest.approx(spagent)
    assert played(*turns, max_turns=len(turns)).total == pytest.approx(strict)


@pytest.mark.parametrize(
    ("puzzle", "board"),
    [("sokoban", "#####\n#@$.#\n#####"), ("fifteen", [1, 2, 0, 3]), ("frozenlake", "SFG")],
)
def test_the_puzzles_conform(puzzle, board):
    assert check_environment(lambda: PuzzleEnvironment(puzzle), [{"initial_state": board}], [RIGHT]) is None
