import pytest

from branchwork.grpo.episode import BLOCKED, Episode, Message
from branchwork.grpo.puzzles.frozenlake import FrozenLake
from branchwork.grpo.rewards import reward
from branchwork.grpo.turns import Fault, write_answer, write_call

LAKE = FrozenLake.parse("SFGF")
RIGHT = write_call("Right")


def played(*turns, max_turns=100):
    episode = Episode(LAKE, max_turns)
    for turn in turns:
        assert episode.ending is None
        episode.respond(turn)
    return episode


def answer(words):
    return write_answer(tuple(words.split()))


def test_only_valid_moves_add_a_board_and_count_as_steps():
    episode = played(write_call("Up"), "Hello", RIGHT)
    assert episode.prompt.text.endswith("initial state:\n")
    assert [turn.reply for turn in episode.turns] == [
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
    assert "Give your answer" in episode.turns[1].reply.text
    assert episode.state.solved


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
    episode = played(*turns)
    assert sum(reward(episode, "spagent")) == pytest.approx(spagent)
    assert sum(reward(episode, "strict")) == pytest.approx(strict)
