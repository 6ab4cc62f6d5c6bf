"""Checks for your own workload class: call `check_workload` from a test."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from branchwork.config.space import Params
from branchwork.errors import UserError, require
from branchwork.workloads.answers import read_answer, write_answer
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, TrainRequest, Workload

__all__ = ["check_workload"]


def check_workload(
    workload: Workload, params: Params, splits: Mapping[str, Sequence[Any]] | None = None
) -> None:
    """Train a root, a child and a merge, and raise AssertionError where a campaign would go wrong.

    `splits` has a few items under "train", "val" and "test"; by default the workload's own, if it makes any.
    """
    if splits is None and hasattr(workload, "make_splits"):
        splits = workload.make_splits(0)
        require(splits == workload.make_splits(0), "make_splits must give the same items for the same seed")
    with TemporaryDirectory() as scratch:
        trial = _WorkloadCheck(workload, params, splits, Path(scratch))
        root = trial.train(seed=1)
        child = trial.train(seed=2, parents=(root,))
        merged = trial.train(seed=3, parents=(child, root))
        scores = trial.evaluate(root, "val").scores
        require(
            scores == trial.evaluate(root, "val").scores, "evaluate must give the same scores for one seed"
        )
        require(
            len(scores) == len(trial.evaluate(merged, "val").scores),
            "evaluate must give every checkpoint as many scores, so that they pair up",
        )
        test = trial.evaluate(merged, "test")
        for name, theirs in test.baselines.items():
            require(
                len(theirs) == len(test.scores), f"the baseline {name} must have a score for each of ours"
            )


class _WorkloadCheck:
    def __init__(
        self, workload: Workload, params: Params, splits: Mapping[str, Sequence[Any]] | None, scratch: Path
    ) -> None:
        self._workload, self._params, self._splits, self._scratch = workload, params, splits, scratch

    def train(self, seed: int, parents: tuple[Path, ...] = ()) -> Path:
        """Returns the checkpoint, moved as the store would move it."""
        made, before = self._folder(), [_contents(parent) for parent in parents]
        self._workload.train(
            TrainRequest(
                **self._common("train"), seed=seed, checkpoint=made, parents=parents, resume=self._folder()
            )
        )
        require(
            before == [_contents(parent) for parent in parents], "train must leave its parents as they are"
        )
        return Path(shutil.move(made, self._folder()))

    def evaluate(self, checkpoint: Path, split: str) -> Evaluation:
        answer = self._workload.evaluate(
            EvaluateRequest(**self._common(split), seed=0, checkpoint=checkpoint)
        )
        try:
            write_answer(answer, file := self._folder() / "result.json")
            fields = read_answer(file, scored=True)
            return Evaluation(scores=fields["scores"], baselines=fields["baselines"])
        except UserError as error:
            raise AssertionError(
                f"evaluate must return one or more finite numbers, not {answer!r:.80}"
            ) from error

    def _common(self, split: str) -> dict[str, Any]:
        fields = {"experiment": "e0001", "params": self._params, "split": split, "artifacts": self._folder()}
        if self._splits is None:
            return fields
        items = self._folder() / "items.jsonl"
        items.write_text("".join(json.dumps(item) + "\n" for item in self._splits[split]))
        return fields | {"items": items}

    def _folder(self) -> Path:
        return Path(mkdtemp(dir=self._scratch))


def _contents(folder: Path) -> dict[Path, bytes]:
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
