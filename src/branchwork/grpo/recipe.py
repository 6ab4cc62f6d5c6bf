"""Every setting of a training run. Nothing here imports torch."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from branchwork.config.base import Frozen, explain
from branchwork.errors import UserError
from branchwork.grpo.puzzles.items import puzzle_class
from branchwork.grpo.rewards import Preset

Loss = Literal["grpo", "dapo", "dr_grpo"]

_FILE = "recipe.json"
TINY = "tiny"
FIXED = ("puzzle", "model", "view", "lora_rank")
"""What a checkpoint is made of, and so cannot change along a trace."""


class Recipe(Frozen):
    """The puzzle, the model and how it is trained."""

    puzzle: str = "sokoban"
    model: str = TINY
    view: Literal["auto", "text", "picture"] = "auto"
    lora_rank: NonNegativeInt = 0

    reward: Preset = "strict"
    max_turns: PositiveInt = 100
    max_turn_tokens: PositiveInt = 256
    max_context: PositiveInt = 8192
    temperature: PositiveFloat = 1.0

    warm_steps: NonNegativeInt = 0
    warm_lr: PositiveFloat = 2e-3
    warm_batch: PositiveInt = 32

    steps: NonNegativeInt = 100
    lr: PositiveFloat = 1e-4
    groups: PositiveInt = 16
    group_size: Annotated[int, Field(ge=2)] = 8
    refills: NonNegativeInt = 2
    loss: Loss = "dapo"
    clip_low: Annotated[float, Field(gt=0, lt=1)] = 0.2
    clip_high: PositiveFloat = 0.2
    kl: NonNegativeFloat = 0.0
    passes: PositiveInt = 1

    micro_batch: PositiveInt = 16
    rollout_batch: PositiveInt = 256
    workers: PositiveInt | None = None
    save_seconds: NonNegativeFloat = 20.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        puzzle_class(self.puzzle)
        if self.model == TINY and self.lora_rank:
            raise UserError("tiny starts from random weights, so it cannot use LoRA: leave out lora_rank")
        if self.model == TINY and self.view == "picture":
            raise UserError("tiny reads text only: for pictures, name an image-text model")
        return self


class _Saved(Frozen):
    format: Literal[1] = 1
    recipe: Recipe


def write_recipe(recipe: Recipe, checkpoint: Path) -> None:
    (checkpoint / _FILE).write_text(_Saved(recipe=recipe).model_dump_json(indent=2), encoding="utf-8")


def read_recipe(checkpoint: Path) -> Recipe:
    """The recipe that a checkpoint was trained with."""
    try:
        return _Saved.model_validate_json((checkpoint / _FILE).read_bytes()).recipe
    except OSError:
        raise UserError(f"{checkpoint} is not a checkpoint of the grpo workload: it has no {_FILE}") from None
    except ValidationError as error:
        raise explain(error, str(checkpoint / _FILE)) from None
