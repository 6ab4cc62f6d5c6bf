"""A model that learned a puzzle: its reward curves, and some of its games, turn by turn."""

from itertools import chain, islice, zip_longest
from typing import NamedTuple

from pydantic import BaseModel, FiniteFloat

from branchwork.grpo.logs import Trajectory, read_metrics, read_trajectories
from branchwork.report.charts import Chart, leader
from branchwork.report.parts.artifacts import Artifacts
from branchwork.report.parts.curves import training_curve
from branchwork.search.history import History
from branchwork.store.layout import Stage

_REPLAYS = 8


class Frame(NamedTuple):
    """A turn, and the board after it. The first frame is the prompt, in which the model wrote nothing."""

    written: str | None
    reply: str | None
    board: str
    picture: bytes | None


class Replay(NamedTuple):
    game: Trajectory
    frames: list[Frame]


class Player(NamedTuple):
    curves: list[Chart]
    split: Stage
    played: int
    solved: int
    replays: list[Replay]


class _Step(BaseModel):
    reward: FiniteFloat
    success: FiniteFloat


def player_of(history: History, artifacts: Artifacts) -> Player:
    split: Stage = "test" if history.test else "val"
    id = leader(history)
    games = (id and artifacts.read(id, split, f"rollouts/{split}.parquet", read_trajectories)) or []
    solved, unsolved = ([game for game in games if game.success is outcome] for outcome in (True, False))
    in_turn = filter(None, chain.from_iterable(zip_longest(solved, unsolved)))
    replays = [Replay(game, _frames(game)) for game in islice(in_turn, _REPLAYS)]
    return Player(_curves(artifacts), split, len(games), len(solved), replays)


def _curves(artifacts: Artifacts) -> list[Chart]:
    if not (logs := artifacts.along_training("metrics.json", _steps)):
        return []
    return [
        training_curve(logs, "GRPO step", "mean reward", lambda step: step.reward),
        training_curve(logs, "GRPO step", "share solved", lambda step: step.success),
    ]


def _steps(content: bytes) -> list[_Step]:
    return [_Step.model_validate(row) for row in read_metrics(content) if row["phase"] == "grpo"]


def _frames(game: Trajectory) -> list[Frame]:
    frames = [Frame(None, game.prompt, game.board, game.picture)]
    for turn in game.turns:
        shown = frames[-1] if turn.board is None else turn
        frames.append(Frame(turn.text, turn.result, shown.board or "", shown.picture))
    return frames
