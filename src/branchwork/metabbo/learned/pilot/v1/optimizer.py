"""Version 1's optimizer and policy.

After each segment the policy either lets the active part go on, or gives it up for one of `LAUNCHES`. The
runs of a batch are regrouped by part at that moment, so each part works on one dense tensor.
"""

import math
from dataclasses import dataclass, field
from typing import get_args

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

from branchwork.metabbo.learned.distributions import Categorical
from branchwork.metabbo.learned.pilot.v1.features import FEATURES, FINISHED, Features
from branchwork.metabbo.learned.pilot.v1.parts import LAUNCHES, PartName, PartUsers, rounds_per_segment
from branchwork.metabbo.learned.protocol import Decision
from branchwork.metabbo.optimizers.cma_update import default_population
from branchwork.metabbo.optimizers.protocol import Arena

CONTINUE = len(LAUNCHES)
"""The action that launches nothing."""

_WIDTH = 64
_UNTRAINED_PATIENCE = 30  # segments, on average, before a stage is given up


def _network(outputs: int) -> nn.Sequential:
    last = nn.Linear(_WIDTH, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(FEATURES, _WIDTH), nn.Tanh(), nn.Linear(_WIDTH, _WIDTH), nn.Tanh(), last)


class PilotPolicyV1(nn.Module):
    """Whether to give up and what to launch are separate networks, since the one is asked far more often."""

    def __init__(self) -> None:
        super().__init__()
        self.patience, self.choice, self.critic = _network(1), _network(len(LAUNCHES)), _network(1)

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        go_on = self.patience(observations) + math.log(_UNTRAINED_PATIENCE)
        go_on = go_on.masked_fill(observations[:, FINISHED, None] > 0, -1e4)
        logits = torch.cat([self.choice(observations).log_softmax(1), go_on], 1)
        return Decision(Categorical(logits), self.critic(observations).flatten(), memory)


@dataclass
class State:
    arena: Arena
    portfolios: dict[PartName, PartUsers] = field(default_factory=dict)
    features: Features | None = None
    segment: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    evaluations: int = 0


@dataclass(frozen=True)
class PilotV1:
    def spaces(self, dim: int) -> tuple[Box, Discrete]:
        return Box(-5, 5, (FEATURES,)), Discrete(CONTINUE + 1)

    def period(self, dim: int) -> int:
        return rounds_per_segment(dim)

    def policy(self) -> PilotPolicyV1:
        return PilotPolicyV1()

    def start(self, arena: Arena) -> State:
        return State(arena)

    def observe(self, state: State) -> Tensor:
        assert state.features is not None
        arena = state.arena
        finished, step = arena.full(1, 2, arena.runs)
        shape = arena.full(0, arena.runs, arena.dim, arena.dim)
        for portfolio in state.portfolios.values():
            part = portfolio.part
            finished[portfolio.rows], step[portfolio.rows], shape[portfolio.rows] = (
                part.finished.double(),
                part.step,
                part.shape,
            )
        return state.features.observe(finished, 1 - state.evaluations / arena.budget, step, shape)

    def steer(self, state: State, actions: Tensor) -> None:
        assert state.features is not None
        if not state.portfolios:  # no part has been launched yet, so none can continue
            actions = actions % CONTINUE
        chosen, staying = actions.tolist(), actions == CONTINUE
        portfolios = {}
        for name in get_args(PartName):
            rows = [
                row
                for row, action in enumerate(chosen)
                if action != CONTINUE and LAUNCHES[action].part == name
            ]
            launches = [LAUNCHES[chosen[row]] for row in rows]
            portfolio = PartUsers.launch(
                name, state.arena, actions.new_tensor(rows), launches, state.features.best_x
            )
            portfolios[name] = (
                state.portfolios[name].replaced(staying, portfolio) if name in state.portfolios else portfolio
            )
        state.portfolios = {name: portfolio for name, portfolio in portfolios.items() if len(portfolio.rows)}
        state.features.note_launches(nn.functional.one_hot(actions, CONTINUE + 1)[:, :CONTINUE].double())

    def ask(self, state: State) -> Tensor:
        arena = state.arena
        shape = (arena.runs, default_population(arena.dim), arena.dim)
        points = arena.full(0, *shape) if state.portfolios else arena.uniform(*shape)
        for portfolio in state.portfolios.values():
            points.index_copy_(0, portfolio.rows, portfolio.part.sample())
        return points

    def tell(self, state: State, points: Tensor, values: Tensor) -> None:
        state.evaluations += values.shape[1]
        if state.features is None:
            state.features = Features.open(state.arena, points, values)
            return
        for portfolio in state.portfolios.values():
            portfolio.part.learn(values.index_select(0, portfolio.rows))
        state.segment.append((points, values))
        if len(state.segment) == self.period(state.arena.dim):
            state.features.note_segment(
                *(torch.cat(column, 1) for column in zip(*state.segment, strict=True))
            )
            state.segment = []
