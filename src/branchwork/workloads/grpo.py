"""The `grpo` workload: a language model learns a puzzle, and scores by the share that it solves."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import ValidationError, model_validator

from branchwork.config.base import explain
from branchwork.config.space import Choice, Params, Space
from branchwork.errors import UserError, require_extra, suggestion
from branchwork.grpo.puzzles.items import Generator, read_tasks
from branchwork.grpo.recipe import FIXED, Recipe
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, TrainRequest


class GRPO(Recipe):
    """A recipe, any of whose settings an experiment's params may replace."""

    generate: Generator = Generator()

    @model_validator(mode="after")
    def _require_extra(self) -> Self:
        require_extra("grpo", "transformers", "peft")
        return self

    def check_space(self, space: Space) -> None:
        for name, dimension in space.items():
            if name in FIXED:
                raise UserError(f"space.{name}: a checkpoint is made of it, so set it under workload instead")
            if name not in Recipe.model_fields:
                searchable = [field for field in Recipe.model_fields if field not in FIXED]
                raise UserError(f"space.{name}: grpo has no such setting; {suggestion(name, searchable)}")
            if isinstance(dimension, Choice):
                values = dimension.choices
            else:  # the point between the ends finds a range of floats where whole numbers are needed
                values = tuple(dimension.from_unit(unit) for unit in (0, 1, 1 / 3.1416))
            for value in values:
                self._recipe({name: value})

    def make_splits(self, seed: int) -> dict[str, list[dict[str, Any]]]:
        return self.generate.splits(self.puzzle, seed)

    def check_items(self, items: Sequence[Any]) -> None:
        read_tasks(self.puzzle, items, check=True)

    def train(self, request: TrainRequest) -> None:
        from branchwork.grpo.training import train

        train(
            self._recipe(request.params),
            request.read_items(),
            request.checkpoint,
            seed=request.seed,
            root_seed=request.root_seed,
            parents=request.parents,
            artifacts=request.artifacts,
            resume=request.resume,
            cpus=request.cpus,
            gpus=request.gpus,
        )

    def evaluate(self, request: EvaluateRequest) -> Evaluation:
        from branchwork.grpo.evaluation import evaluate, evaluate_untrained
        from branchwork.grpo.logs import write_trajectories

        items = request.read_items()
        played = evaluate(request.checkpoint, items, gpus=request.gpus)
        write_trajectories(request.artifacts, request.split, played)
        baselines = {}
        if request.split == "test":
            before = evaluate_untrained(
                request.checkpoint, items, root_seed=request.root_seed, gpus=request.gpus
            )
            baselines["untrained"] = tuple(float(rollout.success) for rollout in before)
        return Evaluation(scores=tuple(float(rollout.success) for rollout in played), baselines=baselines)

    def _recipe(self, params: Params) -> Recipe:
        try:
            return Recipe.model_validate(self.model_dump(exclude={"generate"}) | params)
        except ValidationError as error:
            raise explain(error, "space") from None
