"""Every setting of a training run. A campaign may fix any of them, or search over it."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from branchwork.config.base import Frozen

Reward = Literal["targets", "population", "fall"]


class Training(Frozen):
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
}


def training_for(optimizer: str, **settings: Any) -> Training:
    """That optimizer's defaults, with `settings` on top."""
    return Training.model_validate(_DEFAULTS.get(optimizer, {}) | settings)
