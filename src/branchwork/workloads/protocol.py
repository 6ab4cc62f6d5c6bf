"""What a workload is asked and what it answers. A `command` gets the same requests as JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field

from branchwork.config.base import Frozen
from branchwork.config.space import Params
from branchwork.data.names import SplitName

_Scores = Annotated[tuple[float, ...], Field(min_length=1)]


class _Request(Frozen):
    experiment: str
    params: Params
    seed: int
    root_seed: int = 0
    """The same throughout a campaign: weights initialised from it can be averaged at a merge."""
    split: SplitName
    items: Path | None = None
    """A JSON Lines file; None in a campaign without data."""
    checkpoint: Path
    artifacts: Path
    """A folder for curves and logs, kept in the store and handed back after an interruption."""
    cpus: float = 1
    gpus: float = 0

    def read_items(self) -> list[Any]:
        if self.items is None:
            return []
        with self.items.open("rb") as lines:
            return [json.loads(line) for line in lines]


class TrainRequest(_Request):
    """Fill `checkpoint`, which starts empty at each attempt."""

    split: Literal["train"] = "train"
    parents: tuple[Path, ...] = ()
    """Checkpoints to start from, best first: none at a root, two at a merge."""
    resume: Path
    """A folder for periodic checkpoints, synced to the store and handed back after an interruption."""


class EvaluateRequest(_Request):
    """Score `checkpoint`. Every experiment gets the same `seed`, so that scores pair up."""

    split: Literal["val", "test"]
    result: Path | None = None
    """Where a command writes its `Evaluation`; a class returns it instead."""


class Evaluation(Frozen):
    """One score for each item or repeat, and on the test split the same for each baseline."""

    scores: _Scores
    baselines: dict[str, _Scores] = {}


class Workload(Protocol):
    """Built from the campaign file's options, anew in the process of each step.

    Three more methods are optional, and run before anything starts. `check_space(space)` and
    `check_items(items)` refuse what the workload cannot use. `make_splits(seed)` returns lists under
    "train", "val" and "test", for a campaign without `data`.
    """

    def train(self, request: TrainRequest) -> None: ...

    def evaluate(self, request: EvaluateRequest) -> Sequence[float] | Evaluation: ...
