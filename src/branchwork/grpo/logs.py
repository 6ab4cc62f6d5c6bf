"""What training leaves in its artifacts folder, and how to read it without torch.

metrics.json              {"format": 1, "steps": [one object for each training step]}
rollouts/000001.parquet   every rollout of that GRPO step
rollouts/val.parquet      the greedy rollouts of an evaluation; likewise test.parquet
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from branchwork.config.base import Frozen
from branchwork.errors import UserError
from branchwork.grpo.episode import Episode, Turn
from branchwork.grpo.puzzles.protocol import Moves, Puzzle
from branchwork.grpo.rewards import Reward
from branchwork.grpo.turns import Call
from branchwork.runtime.drafts import replacing

_FORMAT = 1


class TurnRecord(Frozen):
    """What the model wrote, and what came of it."""

    text: str
    call: str | None
    """The direction, if the turn was a valid call."""
    result: str | None
    """The reply; an answer gets none."""
    board: str | None
    """The new board, if there is one."""
    picture: bytes | None
    """That board's PNG, if the model was shown pictures."""


class Trajectory(Frozen):
    """One rollout, as it is logged."""

    task_id: str
    prompt: str
    board: str
    picture: bytes | None
    turns: tuple[TurnRecord, ...]
    final_board: str
    answer: Moves
    ending: str
    rewards: dict[str, float]
    success: bool


def record(task_id: str, episode: Episode, reward: Reward, *, pictures: bool) -> Trajectory:
    """A finished episode, as it is logged."""

    def shown(board: Puzzle | None) -> dict[str, Any]:
        if board is None:
            return {"board": None, "picture": None}
        return {"board": board.text(), "picture": _png(board) if pictures else None}

    def described(turn: Turn) -> dict[str, Any]:
        action = turn.reading.action
        result, board = turn.reply or (None, None)
        call = action.direction if isinstance(action, Call) else None
        return {"text": turn.text, "call": call, "result": result, **shown(board)}

    return Trajectory.model_validate(
        {
            "task_id": task_id,
            "prompt": episode.prompt.text,
            **shown(episode.start),
            "turns": [described(turn) for turn in episode.turns],
            "final_board": episode.state.text(),
            "answer": episode.answer,
            "ending": episode.ending,
            "rewards": reward._asdict(),
            "success": reward.success,
        }
    )


def write_trajectories(artifacts: Path, name: str, trajectories: Sequence[Trajectory]) -> None:
    """Parquet's dictionaries store a repeated prompt, turn or picture once."""
    table = pa.Table.from_pylist(
        [row.model_dump() for row in trajectories], metadata={"format": str(_FORMAT)}
    )
    with replacing(artifacts / "rollouts" / f"{name}.parquet") as file:
        pq.write_table(table, file, compression="zstd", write_statistics=False)


def write_metrics(artifacts: Path, steps: Sequence[dict[str, Any]]) -> None:
    with replacing(artifacts / "metrics.json") as file:
        file.write_text(json.dumps({"format": _FORMAT, "steps": steps}), encoding="utf-8")


def read_metrics(source: Path | bytes) -> list[dict[str, Any]]:
    """The rows of a `metrics.json`, given its path or its content."""
    log = json.loads(source if isinstance(source, bytes) else source.read_bytes())
    _check_format(log["format"])
    return list(log["steps"])


def read_trajectories(source: Path | bytes) -> list[Trajectory]:
    """The rollouts in one file of `rollouts/`, given its path or its content."""
    table = pq.ParquetFile(pa.BufferReader(source) if isinstance(source, bytes) else source).read()
    _check_format(int(table.schema.metadata[b"format"]))
    return [Trajectory.model_validate(row) for row in table.to_pylist()]


@lru_cache(maxsize=4096)
def _png(board: Puzzle) -> bytes:
    return board.png()


def _check_format(found: int) -> None:
    if found != _FORMAT:
        raise UserError(f"this log has format {found}, and this Branchwork reads {_FORMAT}: upgrade it")
