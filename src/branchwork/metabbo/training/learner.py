"""What a way of training must do."""

from typing import Protocol

import torch
from torch import Tensor, nn

from branchwork.metabbo.env import OptimizerEnv
from branchwork.metabbo.training.config import Training


class Learner(Protocol):
    """Built as `cls(policy, config)`, and changes the policy's weights in place."""

    def episode(self, env: OptimizerEnv, seed: int) -> tuple[Tensor, Tensor]:
        """Play one episode and learn from it. Returns each environment's return and final error.

        Each `config.repeats` consecutive environments have the same problem.
        """

    def state_dict(self) -> dict[str, Tensor]:
        """All that it carries from one episode to the next, apart from the policy's weights."""

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Go on from what `state_dict` returned."""


class AdamLearner:
    """What the built-in learners share: between episodes they keep only Adam's moments."""

    def __init__(self, policy: nn.Module, config: Training) -> None:
        self.policy, self.config = policy, config
        self.adam = torch.optim.Adam(policy.parameters(), config.lr, fused=True)

    def descend(self, loss: Tensor) -> None:
        """One step down the loss's gradient."""
        self.adam.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call,unused-ignore]
        nn.utils.clip_grad_norm_(self.policy.parameters(), self.config.max_grad_norm)
        self.adam.step()

    def state_dict(self) -> dict[str, Tensor]:
        moments = self.adam.state_dict()["state"]
        return {f"adam/{index}/{name}": moments[index][name] for index in moments for name in moments[index]}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in state.items():
            _, index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = tensor
        self.adam.load_state_dict(self.adam.state_dict() | {"state": moments})
