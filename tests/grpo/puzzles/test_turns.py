import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchwork.grpo.puzzles.protocol import DIRECTIONS
from branchwork.grpo.puzzles.turns import Fault, FinalAnswer, MoveCall, read_turn, write_answer, write_call

TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<answer>", "</answer>"]
PIECES = st.sampled_from([*TAGS, *'{}[]":, ', "Down", '"name"', '"move"', '"arguments"', '"direction"'])
KEYS = st.sampled_from(["name", "arguments", "direction", "move", "Up"])
JSON = st.recursive(
    st.none() | st.floats() | KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


def call(content):
    return f"<think>Hm.</think><tool_call>{content}</tool_call>"


@given(st.lists(st.sampled_from(DIRECTIONS), min_size=1).map(tuple))
def test_what_is_written_reads_back(moves):
    assert read_turn(write_call(moves[0])) == (MoveCall(moves[0]), True)
    assert read_turn(write_answer(moves)) == (FinalAnswer(moves), True)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", Fault.NO_CALL),
        ("<think>Hm.</think><tool_call>{", Fault.NO_CALL),
        ("<think><answer>Up</answer></think>", Fault.NO_CALL),
        (write_call("Up") + "<answer>Up</answer>", Fault.SEVERAL),
        (call("{name: move}"), Fault.MALFORMED_JSON),
        (call("[" * 999), Fault.MALFORMED_JSON),
        (call("[" * 100_000), Fault.MALFORMED_JSON),
        (call("9" * 100_000), Fault.MALFORMED_JSON),
        (call('["move"]'), Fault.NOT_AN_OBJECT),
        (call('{"name": "jump"}'), Fault.UNKNOWN_TOOL),
        (call('{"name": "move", "arguments": "Up"}'), Fault.BAD_ARGUMENTS),
        (call('{"name": "move", "arguments": {"direction": ["Up"]}}'), Fault.BAD_ARGUMENTS),
        (call('{"name": "move", "arguments": {"direction": "Up", "times": 2}}'), Fault.BAD_ARGUMENTS),
        (call('{"name": "move", "arguments": {"direction": "North"}}'), Fault.UNKNOWN_DIRECTION),
    ],
    ids=lambda value: str(value)[:60],
)
def test_each_fault_is_told_apart(text, fault):
    assert read_turn(text) == (fault, False)


@pytest.mark.parametrize(
    ("text", "moves", "canonical"),
    [
        ("\n<think>a\nb</think>\n<answer> up, LEFT </answer>\n", ("Up", "Left"), True),
        ("<answer>Up</answer>", ("Up",), False),
        ("<think></think>So: <answer>Up</answer>", ("Up",), False),
        ("<think></think><answer>Up</answer> Done.", ("Up",), False),
        ("<think></think><answer>Up North</answer>", (), True),
    ],
)
def test_an_untidy_answer_still_counts_but_is_not_canonical(text, moves, canonical):
    assert read_turn(text) == (FinalAnswer(moves), canonical)


@settings(max_examples=300)
@given(st.lists(PIECES | st.text(st.characters(), max_size=3)).map("".join) | JSON.map(json.dumps).map(call))
def test_reading_is_total(text):
    assert isinstance(read_turn(text).action, MoveCall | FinalAnswer | Fault)


@settings(max_examples=30)
@given(
    st.lists(PIECES, max_size=2).map("".join), st.lists(PIECES, min_size=1, max_size=3).map("".join), PIECES
)
def test_reading_is_linear(head, unit, tail):
    """With 64 times the text, quadratic work would grow 4,096 times. The bound lies far from both."""

    def cpu_seconds(repeats):
        text, start = head + unit * repeats + tail, time.thread_time()
        read_turn(text)
        return time.thread_time() - start

    assert min(cpu_seconds(64_000) for _ in range(3)) < 512 * cpu_seconds(1_000) + 0.02
