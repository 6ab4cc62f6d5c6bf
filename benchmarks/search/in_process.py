"""Runs a task through the campaign's real loop, with the models in memory and no processes."""

import math
import random
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from training import Model, Task

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from branchwork.campaign import loop
from branchwork.campaign.final_test import final_test
from branchwork.campaign.takeover import take_over
from branchwork.execution.request import StageRequest
from branchwork.store.results import StageResult
from support.simulation import MemoryStore, ScriptedStages, make_setup

SPREAD = 0.15
"""An experiment takes about one simulated second. This is the standard deviation of its logarithm."""


class Outcome(NamedTuple):
    loss: float
    """The winner's, on the test rows."""
    seconds: float
    """The simulated time that the search took."""


class _Clock:
    """Stands in for the driver's, and decides which of the running experiments ends next."""

    def __init__(self, seed: int) -> None:
        self.seconds, self._random = 0.0, random.Random(seed)
        self._ends: dict[str, float] = {}

    def start(self) -> None:
        pass

    def save(self) -> None:
        pass

    def next_to_end(self, running: list[str]) -> str:
        for id in running:
            if id not in self._ends:
                self._ends[id] = self.seconds + self._random.lognormvariate(0, SPREAD)
        id = min(running, key=self._ends.__getitem__)
        self.seconds = self._ends.pop(id)
        return id


def campaign_loss(task: Task, budget: int, seed: int, slots: int = 1, **keys: Any) -> float:
    """The winner's test loss, under a `budget` of experiments."""
    return run_campaign(task, seed, slots, budget={"experiments": budget}, **keys).loss


def run_campaign(task: Task, seed: int, slots: int, **keys: Any) -> Outcome:
    """`keys` are those of a campaign file, with its `budget`. Nobody says whether the task inherits."""
    models: dict[str, Model] = {}

    def answer(request: StageRequest) -> StageResult:
        if request.method == "train":
            parents = [models[id] for id in request.parents] if task.inherits else []
            start = tuple(sum(arrays) / len(arrays) for arrays in zip(*parents, strict=True)) or None
            models[request.experiment] = task.train(
                start, request.params, np.random.default_rng(request.seed)
            )
            return StageResult(read_parents=task.inherits if request.parents else None)
        offset = ("val", "reval", "test").index(request.stage) * 10**6
        loss = task.loss(models[request.experiment], request.split, seed + offset)
        return StageResult(scores=[loss]) if math.isfinite(loss) else StageResult(error="diverged")

    store = MemoryStore()
    fields = {"seed": seed, "goal": "minimize", "space": task.space}
    fields["confirm"] = 0  # the peers get no extra runs
    with take_over(
        make_setup(store, **fields | {"agent": "auto", "search": {"traces": None}} | keys), lambda *_: None
    ) as driver:
        driver.clock = clock = _Clock(seed)
        loop.search(driver, ScriptedStages(store, answer, slots, clock.next_to_end))
        final_test(driver, ScriptedStages(store, answer, slots))
        assert len(models) == keys["budget"].get("experiments", len(models)), "every search spends the same"
        return Outcome(float(driver.history.test.score.mean), clock.seconds)
