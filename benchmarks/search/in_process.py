"""Runs a task through the campaign's real loop, with the models in memory and no processes."""

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from training import Model, Task

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from branchwork.campaign import loop
from branchwork.campaign.final_test import final_test
from branchwork.campaign.takeover import take_over
from branchwork.execution.request import StageRequest
from branchwork.store.results import StageResult
from support.simulation import MemoryStore, ScriptedStages, make_setup


def campaign_loss(task: Task, budget: int, seed: int, slots: int = 1, **keys: Any) -> float:
    """The winner's test loss. `keys` are those of a campaign file. Nobody says whether the task inherits."""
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
    fields = {"seed": seed, "goal": "minimize", "space": task.space, "budget": {"experiments": budget}}
    fields["confirm"] = 0  # the peers get no extra runs
    with take_over(
        make_setup(store, **fields | {"agent": "auto", "search": {"traces": None}} | keys), lambda *_: None
    ) as driver:
        stages = ScriptedStages(store, answer, slots)
        loop.search(driver, stages)
        final_test(driver, stages)
        assert len(models) == budget, "every search spends the same"
        return float(driver.history.test.score.mean)
