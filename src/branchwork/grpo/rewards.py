"""What a finished episode is worth."""

from itertools import accumulate
from typing import Literal, NamedTuple

from branchwork.grpo.episode import Episode
from branchwork.grpo.puzzles.items import solution

Preset = Literal["strict", "spagent"]


class Reward(NamedTuple):
    """The parts of a reward; the reward is their sum."""

    answer: float
    tool: float
    form: float
    directions: float

    @property
    def success(self) -> bool:
        """Whether the final answer solves the puzzle."""
        return self.answer > 0


def reward(episode: Episode, preset: Preset) -> Reward:
    """Score an episode.

    `strict` closes two holes of `spagent`, in which giving up at once beats solving and forgetting
    to answer, and a long random walk is right if it ever passes through the solved state.
    """
    states = accumulate(episode.answer, lambda state, move: state.step(move), initial=episode.start)
    solved = [state.solved for state in states]
    if preset == "strict":
        right = solved[-1] and len(episode.answer) <= 2 * len(solution(episode.start)) + 4
    else:
        right = any(solved)
    canonical = bool(episode.turns) and all(turn.reading.canonical for turn in episode.turns)
    return Reward(
        answer=1.0 * right,
        tool=0.5 * (preset == "strict" and episode.solved_by_tool),
        form=0.3 * canonical,
        directions=0.2 * bool(episode.answer),
    )
