"""Every setting of a training run. A campaign may fix any of them, or search over it."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from branchwork.config.base import Frozen
from branchwork.errors import UserError
from branchwork.metabbo.registry import LEARNED, check_learner, optimizer_class

Reward = Literal["targets", "population", "fall"]


class Training(Frozen):
    learner: Annotated[str, AfterValidator(check_learner)] = "ppo"
    episodes: PositiveInt = 20
    problems: PositiveInt = 16
    """How many are drawn for an episode."""
    repeats: PositiveInt = 1
    """Environments on each problem. With several, each is judged against the others' luck."""
    hold: PositiveInt = 1
    """Periods for which an action is held in training. Longer holds give a clearer signal for less work."""
    reward: Reward = "targets"
    steps: PositiveInt | None = None
    """Between updates; None is a whole episode."""
    epochs: PositiveInt = 3
    minibatches: PositiveInt = 4
    lr: PositiveFloat = 3e-3
    clip: PositiveFloat = 0.2
    gamma: float = Field(1.0, gt=0, le=1)
    gae_lambda: float = Field(0.95, ge=0, le=1)
    entropy: float = Field(0.0, ge=0)
    max_grad_norm: PositiveFloat = 1.0
    epsilon: float = Field(0.3, ge=0, le=1)
    """For `dqn`: the share of actions that are random."""
    sigma: PositiveFloat = 0.2
    """For `es`: the standard deviation of the noise on the weights."""

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if self.learner == "es" and self.repeats % 2:
            raise UserError(f"the learner es needs an even number of repeats, not {self.repeats}")
        return self


_DEFAULTS: dict[str, dict[str, Any]] = {
    "lde": {"repeats": 4, "hold": 10},
    "gleet": {  # its paper's
        "reward": "fall",
        "steps": 10,
        "minibatches": 1,
        "lr": 1e-4,
        "clip": 0.1,
        "gamma": 0.999,
        "gae_lambda": 1.0,
        "max_grad_norm": 0.1,
    },
    "pilot": {
        "problems": 32,
        "repeats": 8,
        "epochs": 4,
        "minibatches": 8,
        "lr": 2e-3,
        "gamma": 0.998,
        "gae_lambda": 0.97,
    },
    "deddqn": {"learner": "dqn", "epochs": 1, "minibatches": 100, "lr": 1e-3, "gamma": 0.5},
    "rldas": {"repeats": 8, "epochs": 4, "lr": 1e-2, "gae_lambda": 0.9},
    "glhf": {"learner": "backprop", "problems": 8, "steps": 2, "lr": 1e-2, "entropy": 2},
    "les": {"learner": "es", "problems": 4, "repeats": 32, "lr": 0.1},
    "madac": {"learner": "dqn", "problems": 3, "repeats": 12, "minibatches": 8, "gamma": 0.5, "epsilon": 0.5},
    "rlemmo": {"problems": 4, "repeats": 8, "hold": 2, "lr": 1e-2, "gae_lambda": 0.8},
}


def training_for(optimizer: str, **settings: Any) -> Training:
    """That optimizer's defaults, with `settings` on top."""
    own = {} if optimizer in LEARNED else getattr(optimizer_class(optimizer), "training", {})
    return Training.model_validate(_DEFAULTS.get(optimizer, own) | settings)
