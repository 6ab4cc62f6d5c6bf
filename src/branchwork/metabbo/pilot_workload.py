"""The `pilot` workload: train pilot's policy across dimensions and budgets, on generated problems.

An item's score is the share of COCO's targets that one search reaches. Train leaves `training.json` in
`artifacts`: `{"format": 1, "curve": [{"episode", "seconds", "targets_reached"}, ...]}`, one entry a round.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from branchwork.config.base import Frozen, explain
from branchwork.config.campaign import Campaign
from branchwork.config.space import Params, Space, example_values
from branchwork.errors import UserError
from branchwork.metabbo.checkpoint import Checkpoint, Provenance, merge
from branchwork.metabbo.items import FEW_FUNCTIONS
from branchwork.metabbo.learned.pilot.episodes import PilotEpisode, PilotTask, share_of_targets
from branchwork.metabbo.learned.pilot.policy import VERSION, PilotPolicy
from branchwork.metabbo.learned.pilot.schedules import SCHEDULES, Schedule
from branchwork.metabbo.learned.pilot.search import Chooser
from branchwork.metabbo.learned.pilot.settings import PilotSettings
from branchwork.runtime.drafts import replacing
from branchwork.runtime.seeds import derive_seed
from branchwork.workloads.plan import Plan
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, TrainRequest

if TYPE_CHECKING:
    from branchwork.metabbo.learned.pilot.training import Round

_BBOB_EVERY = 8  # one held-out problem in so many is a BBOB training function


class PilotTraining(Frozen):
    dims: Annotated[tuple[Annotated[int, Field(ge=2, le=40)], ...], Field(min_length=1)] = (2, 5, 10, 20)
    """Each problem draws one; repeat a number to make it likelier."""
    evaluations: tuple[PositiveFloat, PositiveFloat] = (10, 3000)
    """The lowest and highest budget for each variable. It is drawn on a log scale."""
    problems: PositiveInt = 10_000
    """To train on."""
    held_out: PositiveInt = 200
    """To validate on, and as many again to test on."""
    training: Params = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._settings({}, "training")
        if self.evaluations[0] > self.evaluations[1]:
            raise UserError(f"evaluations: should be [lowest, highest], not {list(self.evaluations)}")
        return self

    def make_plan(self, campaign: Campaign, folder: Path) -> Plan:
        self.check_space(campaign.space)
        return Plan(make_splits=self.make_splits, check_items=self.check_items, checks_test_items=True)

    def check_space(self, space: Space) -> None:
        for name, dimension in space.items():
            if name in self.training:
                raise UserError(f"space.{name}: is also fixed under workload.training; keep one of the two")
            for value in example_values(dimension):
                self._settings({name: value}, "space")

    def check_items(self, items: Sequence[Any]) -> None:
        _tasks(items)

    def make_splits(self, seed: int) -> dict[str, list[dict[str, int]]]:
        """Training problems are all generated, and no split holds a test function of `difficult`."""
        rng, items = np.random.default_rng(derive_seed(seed, "tasks")), []
        for number in range(2 * self.held_out + self.problems):
            dim = int(rng.choice(self.dims))
            budget = max(10, round(dim * math.exp(rng.uniform(*np.log(self.evaluations)))))
            items.append({"instance": number + 11, "dim": dim, "budget": budget})
            if number < 2 * self.held_out and number % _BBOB_EVERY == 0:
                items[-1]["function"] = FEW_FUNCTIONS[number // _BBOB_EVERY % len(FEW_FUNCTIONS)]
        held = self.held_out
        return {"train": items[2 * held :], "val": items[:held], "test": items[held : 2 * held]}

    def train(self, request: TrainRequest) -> None:
        from branchwork.metabbo.learned.pilot.training import train

        def report(curve: Sequence["Round"]) -> None:
            with replacing(request.artifacts / "training.json") as draft:
                draft.write_text(json.dumps({"format": 1, "curve": [one.model_dump() for one in curve]}))
            print(f"episode {curve[-1].episode}: {curve[-1].targets_reached:.3f} of targets", flush=True)

        root = Checkpoint(Provenance(optimizer="pilot", origin=request.root_seed, version=VERSION))
        train(
            merge([Checkpoint.load(parent) for parent in request.parents]) if request.parents else root,
            _tasks(request.read_items()),
            self._settings(request.params, "params"),
            seed=request.seed,
            resume=request.resume / "training.safetensors",
            on_round=report,
        ).save(request.checkpoint)

    def evaluate(self, request: EvaluateRequest) -> Evaluation:
        tasks = _tasks(request.read_items())

        def scores(choose: Chooser) -> tuple[float, ...]:
            seeds = (derive_seed(request.seed, position) for position in range(len(tasks)))
            errors = (PilotEpisode(task).play(choose, seed) for task, seed in zip(tasks, seeds, strict=True))
            return tuple(map(share_of_targets, errors))

        baselines = {"schedule": scores(Schedule(SCHEDULES[2]))} if request.split == "test" else {}
        return Evaluation(
            scores=scores(PilotPolicy.load(Checkpoint.load(request.checkpoint))), baselines=baselines
        )

    def _settings(self, params: Params, place: str) -> PilotSettings:
        try:
            return PilotSettings.model_validate(self.training | params)
        except ValidationError as error:
            raise explain(error, place) from None


def _tasks(items: Sequence[Any]) -> list[PilotTask]:
    tasks = []
    for item in items:
        try:
            tasks.append(PilotTask.model_validate(item))
        except ValidationError as error:
            raise UserError(f"item {item!r:.80}: {explain(error)}") from None
    return tasks
