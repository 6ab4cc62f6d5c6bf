"""What makes an optimizer learnable, and what its policy returns."""

from typing import Any, NamedTuple, Protocol

import torch
from gymnasium import Space
from torch import Tensor, nn

from branchwork.metabbo.optimizers.protocol import Optimizer, State


class Distribution(Protocol):
    """Over each run's whole action: log-probabilities and entropies are `(runs,)`."""

    def sample(self, generator: torch.Generator) -> Tensor: ...

    def log_prob(self, actions: Tensor) -> Tensor: ...

    def entropy(self) -> Tensor: ...


class Decision(NamedTuple):
    actions: Distribution
    value: Tensor  # (runs,): the critic's estimate of the rewards to come
    memory: Tensor  # (runs, any size): handed back at the next decision


class Learnable(Optimizer[State], Protocol[State]):
    """The first ask and tell happen unsteered. Then come, in turn, `observe`, `steer` and `period` rounds.

    Two more members are optional. The class attribute `training` is a dict of default training settings, such
    as `{"learner": "dqn"}`. The method `rewards(state)` returns `(runs, agents)`, a reward for each agent.
    """

    def spaces(self, dim: int, /) -> tuple[Space[Any], Space[Any]]:
        """One run's observation space and action space."""

    def period(self, dim: int, /) -> int:
        """How many rounds of ask and tell follow each action."""

    def observe(self, state: State, /) -> Tensor:
        """Float32, with runs on the first axis."""

    def steer(self, state: State, actions: Tensor, /) -> None: ...

    def policy(self) -> nn.Module:
        """A new network: `policy(observations, memory) -> Decision`, where memory starts as `(runs, 0)`."""
