"""A learnable optimizer with a policy at its controls is an optimizer like any other."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from branchwork.errors import UserError
from branchwork.metabbo.checkpoint import Checkpoint
from branchwork.metabbo.learned.protocol import Decision, Learnable
from branchwork.metabbo.optimizers.protocol import Arena
from branchwork.runtime.tensors import seeded


def load_policy(optimizer: Learnable[Any], checkpoint: Checkpoint) -> nn.Module:
    with seeded(checkpoint.provenance.origin):
        policy = optimizer.policy()
    if checkpoint.weights is not None:
        try:
            policy.load_state_dict({name: torch.tensor(array) for name, array in checkpoint.weights.items()})
        except RuntimeError as error:
            cause = " ".join(str(error).split())
            raise UserError(
                f"the weights do not fit {checkpoint.provenance.optimizer}: {cause:.200}"
            ) from None
    return policy


@dataclass
class Steering:
    arena: Arena
    steered: Any
    memory: Tensor
    rounds_to_decision: int = 1


@dataclass(frozen=True)
class Steered:
    optimizer: Learnable[Any]
    policy: nn.Module

    @property
    def multi_objective(self) -> bool:
        return getattr(self.optimizer, "multi_objective", False)

    def start(self, arena: Arena) -> Steering:
        return Steering(arena, self.optimizer.start(arena), arena.full(0, arena.runs, 0, dtype=torch.float32))

    @torch.no_grad()
    def ask(self, state: Steering) -> Tensor:
        if state.rounds_to_decision == 0:
            decision: Decision = self.policy(self.optimizer.observe(state.steered), state.memory)
            self.optimizer.steer(state.steered, decision.actions.sample(state.arena.generator))
            state.memory, state.rounds_to_decision = decision.memory, self.optimizer.period(state.arena.dim)
        return self.optimizer.ask(state.steered)

    def tell(self, state: Steering, points: Tensor, values: Tensor) -> None:
        self.optimizer.tell(state.steered, points, values)
        state.rounds_to_decision -= 1
