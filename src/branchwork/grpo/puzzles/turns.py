"""The text of a turn: writing it, and reading whatever a model wrote.

Reading uses only `str` searches and JSON of bounded length, so it is linear and never raises.
"""

import json
from enum import Enum
from typing import NamedTuple

from branchwork.grpo.puzzles.protocol import DIRECTIONS, Direction, Moves

_LONGEST_CALL = 1_000
_BY_NAME = {direction.lower(): direction for direction in DIRECTIONS}


class Fault(Enum):
    """What can be wrong with a turn, and the reply to it.

    A reply never quotes the model, whose text could hold the chat format's special tokens.
    """

    NO_CALL = "Write one <tool_call>...</tool_call> or one <answer>...</answer>."
    SEVERAL = "Write only one tool call or one answer in a turn."
    MALFORMED_JSON = "The tool call is not valid JSON."
    NOT_AN_OBJECT = 'The tool call must be a JSON object with "name" and "arguments".'
    UNKNOWN_TOOL = 'There is no such tool. The only tool is "move".'
    BAD_ARGUMENTS = 'The arguments must be an object with one text, "direction".'
    UNKNOWN_DIRECTION = "The direction must be Up, Down, Left or Right."


class MoveCall(NamedTuple):
    """A valid call of the move tool."""

    direction: Direction


class FinalAnswer(NamedTuple):
    """A final answer. It has no moves unless all of its words are directions."""

    moves: Moves


class Reading(NamedTuple):
    """What a turn asks for, and whether it is a thought, then that, and nothing else."""

    action: MoveCall | FinalAnswer | Fault
    canonical: bool


def write_call(direction: Direction) -> str:
    """The canonical turn that makes one move."""
    call = json.dumps({"name": "move", "arguments": {"direction": direction}})
    return f"<think></think><tool_call>{call}</tool_call>"


def write_answer(moves: Moves) -> str:
    """The canonical turn that gives the final answer."""
    return f"<think></think><answer>{' '.join(moves)}</answer>"


def read_turn(text: str) -> Reading:
    """Read a turn. Tags inside the thought are only thought about, and do not count."""
    thought, closed, body = text.strip().partition("</think>")
    if not closed:
        body = thought
    if body.count("<tool_call>") + body.count("<answer>") > 1:
        return Reading(Fault.SEVERAL, canonical=False)
    for tag, read in (("tool_call", _read_call), ("answer", _read_answer)):
        before, _, rest = body.partition(f"<{tag}>")
        content, ended, after = rest.partition(f"</{tag}>")
        if ended:
            action = read(content)
            tidy = bool(closed) and thought.startswith("<think>") and not (before + after).strip()
            return Reading(action, canonical=tidy and not isinstance(action, Fault))
    return Reading(Fault.NO_CALL, canonical=False)


def _read_call(content: str) -> MoveCall | Fault:
    if len(content := content.strip()) > _LONGEST_CALL:
        return Fault.MALFORMED_JSON
    try:
        call = json.loads(content)
    except (ValueError, RecursionError):
        return Fault.MALFORMED_JSON
    match call:
        case {"name": "move", "arguments": {"direction": str(name), **others}} if not others:
            direction = _BY_NAME.get(name.strip().lower())
            return MoveCall(direction) if direction else Fault.UNKNOWN_DIRECTION
        case {"name": "move"}:
            return Fault.BAD_ARGUMENTS
    return Fault.UNKNOWN_TOOL if isinstance(call, dict) else Fault.NOT_AN_OBJECT


def _read_answer(content: str) -> FinalAnswer:
    words = content.replace(",", " ").lower().split()
    valid = all(word in _BY_NAME for word in words)
    return FinalAnswer(tuple(_BY_NAME[word] for word in words) if valid else ())
