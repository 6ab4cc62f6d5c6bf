"""The `metabbo` workload: train a learned optimizer, and score it by its suite's measure.

It leaves two files in `artifacts`, for the report.

- `training.json`, from train: `{"format": 1, "curve": [{"episode", "seconds", "mean_return",
  "targets_reached"}, ...]}`, one entry an episode, on that episode's training problems.
- `anytime.json`, from evaluate on the test split: `{"format": 1, "evaluations": [1, 2, ..., budget],
  "ecdf": {name: [share of targets met by then, ...]}, "mean_ranks": {name: rank}}`. The names are `winner`
  and the baselines'; the evaluations are spaced for a log axis; rank 1 is best.

On a suite with its own measure, both files name it under `"measure"`, and its scores take the place of the
shares of targets.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveInt, ValidationError, field_validator, model_validator

from branchwork.config.base import Frozen, explain
from branchwork.config.campaign import Campaign
from branchwork.config.space import Params, Space, example_values
from branchwork.errors import UserError
from branchwork.metabbo.checkpoint import Checkpoint, Provenance, merge
from branchwork.metabbo.contenders import UNTRAINED, Contender
from branchwork.metabbo.devices import Device, require_device
from branchwork.metabbo.items import Item, SplitName, SuiteName, named_split
from branchwork.metabbo.outcomes import Outcomes
from branchwork.metabbo.registry import check_learned, check_objectives
from branchwork.metabbo.suites.lookup import problems_of
from branchwork.metabbo.suites.registry import BBOB, suite_named
from branchwork.metabbo.targets import milestones
from branchwork.metabbo.training.config import Training, training_for
from branchwork.runtime.drafts import replacing
from branchwork.workloads.plan import Plan
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, TrainRequest

if TYPE_CHECKING:
    from branchwork.metabbo.training.trainer import EpisodeSummary

_WINNER = "winner"
_MULTI_OBJECTIVE_SUITES = ("zdt", "dtlz", "wfg")


class MetaBBO(Frozen):
    optimizer: Annotated[str, AfterValidator(check_learned)] = "lde"
    suite: SuiteName = BBOB
    split: SplitName = "difficult"
    objectives: int | None = None
    dim: int | None = None
    """By default each function's usual one."""
    variants: int = Field(0, ge=0, le=100)
    """Distorted copies of each training and validation problem."""
    skip: tuple[int, ...] = ()
    """Functions to leave out of training and validation."""
    evaluations: int = Field(20_000, ge=200)
    """The budget of one run."""
    runs: PositiveInt = 3
    """On each validation and test item."""
    baselines: tuple[str, ...] = (UNTRAINED, "de")
    device: Device | None = None
    """By default cuda for a step that has GPUs, and otherwise cpu."""
    training: Params = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _suit_the_defaults(cls, options: Any) -> Any:
        """`lde` and `de` handle only one objective."""
        if isinstance(options, Mapping) and options.get("suite") in _MULTI_OBJECTIVE_SUITES:
            return {"optimizer": "madac", "baselines": (UNTRAINED, "nsga2"), **options}
        return options

    @field_validator("baselines")
    @classmethod
    def _check_baselines(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in set(names) - {UNTRAINED}:
            Contender.named(name)
        return names

    @model_validator(mode="after")
    def _check_training(self) -> Self:
        self._config({}, "training")
        suite = suite_named(self.suite)
        first = {"function": suite.functions[0], "instance": suite.instances[0], "variant": self.variants}
        try:
            item = Item.model_validate(
                first | {"suite": self.suite, "objectives": self.objectives, "dim": self.dim}
            )
        except ValidationError as error:
            raise explain(error) from None
        self._check_objectives(item.objective_count)
        if unknown := [function for function in self.skip if function not in suite.functions]:
            raise UserError(f"skip: {self.suite} has no function {unknown[0]}")
        if self.skip and set(suite.split(self.split)["train"][0]) <= set(self.skip):
            raise UserError("skip: no training function is left")
        return self

    def _check_objectives(self, count: int) -> None:
        for name in (self.optimizer, *self.baselines):
            if name != UNTRAINED:
                check_objectives(name.partition("=")[0], count)

    def make_plan(self, campaign: Campaign, folder: Path) -> Plan:
        self.check_space(campaign.space)
        return Plan(make_splits=self.make_splits, check_items=self.check_items, checks_test_items=True)

    def check_space(self, space: Space) -> None:
        for name, dimension in space.items():
            for value in example_values(dimension):
                self._config({name: value}, "space")
            if name in self.training:
                raise UserError(f"space.{name}: is also fixed under workload.training; keep one of the two")

    def check_items(self, items: Sequence[Any]) -> None:
        self._check_objectives(max((item.objective_count for item in self._parsed(items)), default=1))

    def make_splits(self, seed: int) -> dict[str, list[dict[str, Any]]]:
        try:
            splits = named_split(
                self.split, self.dim, self.variants, self.skip, suite=self.suite, objectives=self.objectives
            )
        except ValidationError as error:
            raise explain(error) from None
        return {
            name: [item.model_dump(exclude_defaults=True) for item in items] for name, items in splits.items()
        }

    def train(self, request: TrainRequest) -> None:
        from branchwork.metabbo.problems.batch import tasks_of
        from branchwork.metabbo.training.trainer import train

        def report(curve: Sequence["EpisodeSummary"]) -> None:
            episodes = [episode.model_dump() for episode in curve]
            _write_json(request.artifacts / "training.json", curve=episodes, **named)
            words = named.get("measure", "of targets")
            print(f"episode {curve[-1].episode}: {curve[-1].targets_reached:.3f} {words}", flush=True)

        items = self._parsed(request.read_items())
        measure = suite_named(self.suite).measure(tasks_of(problems_of(items[:1])[0]), "cpu")
        named = {"measure": measure.score_name} if measure else {}
        root = Checkpoint(Provenance(optimizer=self.optimizer, origin=request.root_seed))
        trained = train(
            merge([Checkpoint.load(parent) for parent in request.parents]) if request.parents else root,
            items,
            self.evaluations,
            self._config(request.params, "params"),
            seed=request.seed,
            resume=request.resume / "training.safetensors",
            device=self._device(request.gpus),
            on_episode=report,
        )
        trained.save(request.checkpoint)

    def evaluate(self, request: EvaluateRequest) -> Evaluation:
        from branchwork.metabbo.training.scoring import run_items

        checkpoint, device = Checkpoint.load(request.checkpoint), self._device(request.gpus)
        contenders = {_WINNER: Contender(self.optimizer, checkpoint)}
        if request.split == "test":
            untrained = Contender(self.optimizer, checkpoint.untrained())
            contenders |= {
                name: untrained if name == UNTRAINED else Contender.named(name) for name in self.baselines
            }
        items = self._parsed(request.read_items())
        outcomes = {
            name: run_items(contender.build(device), items, self.runs, self.evaluations, request.seed, device)
            for name, contender in contenders.items()
        }
        if request.split == "test":
            self._write_anytime(request.artifacts, outcomes)
        scores = {name: tuple(o.scores.reshape(-1, self.runs).mean(1)) for name, o in outcomes.items()}
        return Evaluation(scores=scores.pop(_WINNER), baselines=scores)

    def _config(self, params: Params, place: str) -> Training:
        try:
            return training_for(self.optimizer, **self.training | params)
        except ValidationError as error:
            raise explain(error, place) from None

    def _device(self, gpus: float) -> str:
        device = self.device or ("cuda" if gpus else "cpu")
        require_device(device)
        return device

    def _write_anytime(self, folder: Path, outcomes: Mapping[str, Outcomes]) -> None:
        from branchwork.metabbo.comparison import mean_ranks

        _write_json(
            folder / "anytime.json",
            evaluations=milestones(self.evaluations),
            ecdf={name: o.anytime().round(5).tolist() for name, o in outcomes.items()},
            mean_ranks=mean_ranks({name: o.losses.reshape(-1, self.runs) for name, o in outcomes.items()}),
            **({"measure": own.score_name} if (own := outcomes[_WINNER].own) else {}),
        )

    def _parsed(self, items: Sequence[Any]) -> list[Item]:
        """An item takes from the workload the suite, objectives and dimension that it does not name."""
        defaults, parsed = {"suite": self.suite, "objectives": self.objectives, "dim": self.dim}, []
        for item in items:
            fields = defaults | item if isinstance(item, dict) else item
            if isinstance(fields, dict) and fields["suite"] != self.suite:
                raise UserError(f"item {item!r:.80}: its suite is not workload.suite, {self.suite}")
            try:
                parsed.append(Item.model_validate(fields))
            except ValidationError as error:
                raise UserError(f"item {item!r:.80}: {explain(error)}") from None
        return parsed


def _write_json(path: Path, **content: object) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": 1, **content}))
