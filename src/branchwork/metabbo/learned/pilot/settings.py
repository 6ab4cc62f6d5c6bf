"""The settings of pilot's training. A campaign may fix any of them, or search over it."""

from pydantic import Field, PositiveFloat, PositiveInt

from branchwork.config.base import Frozen


class PilotSettings(Frozen):
    imitation: PositiveInt = 16
    """Rounds of imitation, for an experiment that has no parent."""
    rounds: PositiveInt = 30
    """Rounds of PPO, for an experiment that has a parent."""
    episodes: PositiveInt = 180
    """Episodes in each round."""
    epochs: PositiveInt = 4
    minibatch: PositiveInt = 512
    lr: PositiveFloat = 2e-4
    """PPO's first learning rate. It falls to a fifth by the last round."""
    clip: PositiveFloat = 0.2
    gae_lambda: float = Field(0.85, ge=0, le=1)
    entropy: float = Field(0.002, ge=0)
