"""The `metabbo` workload: train a learned optimizer, and score the share of COCO's targets that it reaches.

It leaves two files in `artifacts`, for the report.

- `training.json`, from train: `{"format": 1, "curve": [{"episode", "seconds", "mean_return",
  "targets_reached"}, ...]}`, one entry an episode, on that episode's training problems.
- `anytime.json`, from evaluate on the test split: `{"format": 1, "evaluations": [1, 2, ..., budget],
  "ecdf": {name: [share of targets met by then, ...]}, "mean_ranks": {name: rank}}`. The names are `winner`
  and the baselines'; the evaluations are spaced for a log axis; rank 1 is best.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveInt, ValidationError, field_validator, model_validator

from branchwork.config.base import Frozen, explain
from branchwork.config.space import Choice, Params, Space
from branchwork.errors import UserError
from branchwork.metabbo.checkpoint import Checkpoint, Provenance, merge
from branchwork.metabbo.contenders import UNTRAINED, Contender
from branchwork.metabbo.devices import Device, require_device
from branchwork.metabbo.items import Dimension, Function, Item, SplitName, named_split
from branchwork.metabbo.outcomes import Outcomes
from branchwork.metabbo.registry import check_learned
from branchwork.metabbo.targets import milestones
from branchwork.metabbo.training.config import Training, training_for
from branchwork.runtime.drafts import replacing
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, TrainRequest

if TYPE_CHECKING:
    from branchwork.metabbo.training.trainer import Episode

_WINNER = "winner"


class MetaBBO(Frozen):
    optimizer: Annotated[str, AfterValidator(check_learned)] = "lde"
    split: SplitName = "difficult"
    dim: Dimension = 10
    variants: int = Field(0, ge=0, le=100)
    """Distorted copies of each training and validation problem."""
    skip: tuple[Function, ...] = ()
    """Functions to leave out of training and validation."""
    evaluations: int = Field(20_000, ge=200)
    """The budget of one run."""
    runs: PositiveInt = 3
    """On each validation and test item."""
    baselines: tuple[str, ...] = (UNTRAINED, "de")
    device: Device | None = None
    """By default cuda for a step that has GPUs, and otherwise cpu."""
    training: Params = Field(default_factory=dict)

    @field_validator("baselines")
    @classmethod
    def _check_baselines(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in set(names) - {UNTRAINED}:
            Contender.named(name)
        return names

    @model_validator(mode="after")
    def _check_training(self) -> Self:
        self._config({}, "training")
        if self.skip and not named_split(self.split, self.dim, skip=self.skip)["train"]:
            raise UserError("skip: no training function is left")
        return self

    def check_space(self, space: Space) -> None:
        for name, dimension in space.items():
            ends = (
                dimension.choices
                if isinstance(dimension, Choice)
                else map(dimension.from_unit, (0, 0.371, 1))
            )
            for value in ends:
                self._config({name: value}, "space")
            if name in self.training:
                raise UserError(f"space.{name}: is also fixed under workload.training; keep one of the two")

    def check_items(self, items: Sequence[Any]) -> None:
        _parsed(items)

    def make_splits(self, seed: int) -> dict[str, list[dict[str, int]]]:
        splits = named_split(self.split, self.dim, self.variants, self.skip)
        return {
            name: [item.model_dump(exclude_defaults=True) for item in items] for name, items in splits.items()
        }

    def train(self, request: TrainRequest) -> None:
        from branchwork.metabbo.training.trainer import train

        def report(curve: Sequence["Episode"]) -> None:
            _write_json(
                request.artifacts / "training.json", curve=[episode.model_dump() for episode in curve]
            )
            print(f"episode {curve[-1].episode}: {curve[-1].targets_reached:.3f} of targets", flush=True)

        root = Checkpoint(Provenance(optimizer=self.optimizer, origin=request.root_seed))
        trained = train(
            merge([Checkpoint.load(parent) for parent in request.parents]) if request.parents else root,
            _parsed(request.read_items()),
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
        items = _parsed(request.read_items())
        outcomes = {
            name: run_items(contender.build(device), items, self.runs, self.evaluations, request.seed, device)
            for name, contender in contenders.items()
        }
        if request.split == "test":
            self._write_anytime(request.artifacts, outcomes)
        scores = {
            name: tuple(o.targets_reached.reshape(-1, self.runs).mean(1)) for name, o in outcomes.items()
        }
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
        from branchwork.metabbo.statistics import mean_ranks

        _write_json(
            folder / "anytime.json",
            evaluations=milestones(self.evaluations),
            ecdf={name: o.ecdf().round(5).tolist() for name, o in outcomes.items()},
            mean_ranks=mean_ranks({name: o.errors.reshape(-1, self.runs) for name, o in outcomes.items()}),
        )


def _parsed(items: Sequence[Any]) -> list[Item]:
    parsed = []
    for item in items:
        try:
            parsed.append(Item.model_validate(item))
        except ValidationError as error:
            raise UserError(f"item {item!r:.80}: {explain(error)}") from None
    return parsed


def _write_json(path: Path, **content: object) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": 1, **content}))
