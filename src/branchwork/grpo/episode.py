"""One game between a model and a puzzle, as text. It knows nothing of tokens or tensors."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from branchwork.grpo.puzzles.protocol import Moves, Puzzle
from branchwork.grpo.turns import Answer, Call, Fault, Reading, read_turn

Ending = Literal["answer", "no_answer", "max_turns", "context"]

INSTRUCTIONS = """
In each turn, think inside <think></think>, then write exactly one of these:
<tool_call>{"name": "move", "arguments": {"direction": "Down"}}</tool_call> to make a move and \
see the board, or
<answer>Down Left Left</answer> to give all the moves from the initial state, and finish.
The directions are Up, Down, Left and Right.
"""
BLOCKED = "That move is blocked, so nothing changed."
SOLVED = "Solved. Give your answer. "


class Message(NamedTuple):
    """What the model is told: some text, then perhaps a board, as text or as a picture."""

    text: str
    board: Puzzle | None = None


class Turn(NamedTuple):
    """What the model wrote, what that meant, and the reply (none to an answer)."""

    text: str
    reading: Reading
    reply: Message | None


def label(step: int) -> str:
    """The caption of the board after so many valid moves."""
    return f"after step {step}:\n" if step else "initial state:\n"


@dataclass
class Episode:
    """Give it the model's turns, one by one, until it has an `ending`."""

    start: Puzzle
    max_turns: int = 100
    turns: list[Turn] = field(default_factory=list, init=False)
    state: Puzzle = field(init=False)
    steps: int = field(default=0, init=False)
    solved_by_tool: bool = field(default=False, init=False)
    answer: Moves = field(default=(), init=False)
    ending: Ending | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.state = self.start

    @property
    def prompt(self) -> Message:
        """The first message."""
        return Message(self.start.rules + INSTRUCTIONS + label(0), self.start)

    def respond(self, text: str) -> Message | None:
        """Play the model's turn. Return the reply, or None if the episode is over."""
        reading = read_turn(text)
        reply = None
        if isinstance(reading.action, Answer):
            self.answer, self.ending = reading.action.moves, "answer"
        elif self.solved_by_tool:
            self.ending = "no_answer"
        else:
            reply = self._act(reading.action)
            if len(self.turns) + 1 >= self.max_turns and not self.solved_by_tool:
                self.ending = "max_turns"
        self.turns.append(Turn(text, reading, reply))
        return None if self.ending else reply

    def _act(self, action: Call | Fault) -> Message:
        if isinstance(action, Fault):
            return Message(action.value)
        after = self.state.step(action.direction)
        if after == self.state:
            return Message(BLOCKED)
        self.state, self.solved_by_tool = after, after.solved
        self.steps += 1
        return Message((SOLVED if after.solved else "") + label(self.steps), after)
