"""A puzzle as an environment: the model moves through a tool, and then answers with all the moves."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any, Literal

from branchwork.grpo.environment import Message
from branchwork.grpo.puzzles.items import puzzle_class, solution
from branchwork.grpo.puzzles.protocol import Moves, Puzzle
from branchwork.grpo.puzzles.turns import (
    Fault,
    FinalAnswer,
    MoveCall,
    Reading,
    read_turn,
    write_answer,
    write_call,
)

Preset = Literal["strict", "spagent", "outcome"]

INSTRUCTIONS = """
In each turn, think inside <think></think>, then write exactly one of these:
<tool_call>{"name": "move", "arguments": {"direction": "Down"}}</tool_call> to make a move and \
see the board, or
<answer>Down Left Left</answer> to give all the moves from the initial state, and finish.
The directions are Up, Down, Left and Right.
"""
BLOCKED = "That move is blocked, so nothing changed."
SOLVED = "Solved. Give your answer. "

_read_turn = lru_cache(maxsize=2**12)(read_turn)


def label(step: int) -> str:
    """The caption of the board after so many valid moves."""
    return f"after step {step}:\n" if step else "initial state:\n"


class PuzzleEnvironment:
    """Ends on an answer, after `max_turns`, or one turn after the puzzle is solved."""

    def __init__(self, puzzle: str = "sokoban", preset: Preset = "strict", max_turns: int = 100) -> None:
        self._puzzle, self._preset, self._max_turns = puzzle, preset, max_turns

    def reset(self, item: Mapping[str, Any]) -> Message:
        given = item["initial_state"]
        parse = _parse if isinstance(given, str) else _parse.__wrapped__
        self._start = self._board = parse(puzzle_class(self._puzzle), given)
        self._readings: list[Reading] = []
        self._steps, self._solved_by_tool = 0, False
        self._answer: Moves = ()
        self.ending: str | None = None
        self.success = False
        return Message(self._start.rules + INSTRUCTIONS + label(0), self._start)

    @property
    def state(self) -> Hashable:
        """All solved boards are one state, since all that is left to do is to answer."""
        return SOLVED if self._solved_by_tool else self._board

    def step(self, text: str) -> Message | None:
        self._readings.append(reading := _read_turn(text))
        if isinstance(reading.action, FinalAnswer):
            self._answer, self.ending = reading.action.moves, "answer"
            return None
        if self._solved_by_tool:
            self.ending = "no_answer"
            return None
        reply = self._act(reading.action)
        if len(self._readings) >= self._max_turns and not self._solved_by_tool:
            self.ending = "max_turns"
        return reply

    def reward(self) -> dict[str, float]:
        """The parts of the reward.

        `strict` closes two holes of `spagent`, in which giving up at once beats solving and forgetting
        to answer, and a long random walk is right if it ever passes through the solved state.
        `outcome` is `strict` without the parts that a wrong answer earns, which teach a model to give up.
        """
        states = accumulate(self._answer, lambda state, move: state.step(move), initial=self._start)
        solved = [state.solved for state in states]
        if self._preset == "spagent":
            self.success = any(solved)
        else:
            self.success = solved[-1] and len(self._answer) <= 2 * len(solution(self._start)) + 4
        parts = {
            "answer": 1.0 * self.success,
            "tool": 0.5 * (self._preset != "spagent" and self._solved_by_tool),
        }
        if self._preset == "outcome":
            return parts
        canonical = bool(self._readings) and all(reading.canonical for reading in self._readings)
        return parts | {"form": 0.3 * canonical, "directions": 0.2 * bool(self._answer)}

    def demonstrate(self) -> list[str]:
        """The solver makes its moves one by one, and then answers."""
        moves = solution(self._start)
        return [*map(write_call, moves), write_answer(moves)]

    @property
    def _log_notes(self) -> dict[str, Any]:
        calls = [action.direction if isinstance(action, MoveCall) else None for action, _ in self._readings]
        return {"answer": self._answer, "calls": calls}

    def _act(self, action: MoveCall | Fault) -> Message:
        if isinstance(action, Fault):
            return Message(action.value)
        after = self._board.step(action.direction)
        if after == self._board:
            return Message(BLOCKED)
        self._board, self._solved_by_tool = after, after.solved
        self._steps += 1
        return Message((SOLVED if after.solved else "") + label(self._steps), after)


@lru_cache(maxsize=2**10)
def _parse(kind: Any, initial_state: Any) -> Puzzle:
    """The rollouts of a group start from the same text."""
    puzzle: Puzzle = kind.parse(initial_state)
    return puzzle
