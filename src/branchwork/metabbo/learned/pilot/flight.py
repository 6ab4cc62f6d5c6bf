"""Pilot's optimizer and its policy.

After each leg the policy either lets the part in flight go on, or gives it up for one of `LAUNCHES`. The runs
of a batch are regrouped by part at that moment, so each part works on one dense tensor.
"""

import math
from dataclasses import dataclass, field
from typing import get_args

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

from branchwork.metabbo.learned.distributions import Categorical
from branchwork.metabbo.learned.pilot.logbook import FEATURES, FINISHED, Logbook
from branchwork.metabbo.learned.pilot.parts import LAUNCHES, Crew, PartName, rounds_per_leg
from branchwork.metabbo.learned.protocol import Decision
from branchwork.metabbo.optimizers.cma_update import default_population
from branchwork.metabbo.optimizers.protocol import Arena

FLY_ON = len(LAUNCHES)
"""The action that launches nothing."""

_WIDTH = 64
_UNTRAINED_PATIENCE = 30  # legs, on average, before a flight is given up


def _network(outputs: int) -> nn.Sequential:
    last = nn.Linear(_WIDTH, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(FEATURES, _WIDTH), nn.Tanh(), nn.Linear(_WIDTH, _WIDTH), nn.Tanh(), last)


class PilotPolicy(nn.Module):
    """Whether to give up and what to launch are separate networks, since the one is asked far more often."""

    def __init__(self) -> None:
        super().__init__()
        self.patience, self.choice, self.critic = _network(1), _network(len(LAUNCHES)), _network(1)

    def forward(self, observations: Tensor, memory: Tensor) -> Decision:
        fly_on = self.patience(observations) + math.log(_UNTRAINED_PATIENCE)
        fly_on = fly_on.masked_fill(observations[:, FINISHED, None] > 0, -1e4)
        logits = torch.cat([self.choice(observations).log_softmax(1), fly_on], 1)
        return Decision(Categorical(logits), self.critic(observations).flatten(), memory)


@dataclass
class Flights:
    arena: Arena
    crews: dict[PartName, Crew] = field(default_factory=dict)
    logbook: Logbook | None = None
    leg: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    evaluations: int = 0


@dataclass(frozen=True)
class Pilot:
    def spaces(self, dim: int) -> tuple[Box, Discrete]:
        return Box(-5, 5, (FEATURES,)), Discrete(FLY_ON + 1)

    def period(self, dim: int) -> int:
        return rounds_per_leg(dim)

    def policy(self) -> PilotPolicy:
        return PilotPolicy()

    def start(self, arena: Arena) -> Flights:
        return Flights(arena)

    def observe(self, state: Flights) -> Tensor:
        assert state.logbook is not None
        arena = state.arena
        finished, step = arena.full(1, 2, arena.runs)
        shape = arena.full(0, arena.runs, arena.dim, arena.dim)
        for crew in state.crews.values():
            part = crew.part
            finished[crew.rows], step[crew.rows], shape[crew.rows] = (
                part.finished.double(),
                part.step,
                part.shape,
            )
        return state.logbook.features(finished, 1 - state.evaluations / arena.budget, step, shape)

    def steer(self, state: Flights, actions: Tensor) -> None:
        assert state.logbook is not None
        if not state.crews:  # nothing is in flight yet, so nothing can fly on
            actions = actions % FLY_ON
        chosen, staying = actions.tolist(), actions == FLY_ON
        crews = {}
        for name in get_args(PartName):
            rows = [
                row for row, action in enumerate(chosen) if action != FLY_ON and LAUNCHES[action].part == name
            ]
            launches = [LAUNCHES[chosen[row]] for row in rows]
            crew = Crew.launch(name, state.arena, actions.new_tensor(rows), launches, state.logbook.best_x)
            crews[name] = state.crews[name].relieved(staying, crew) if name in state.crews else crew
        state.crews = {name: crew for name, crew in crews.items() if len(crew.rows)}
        state.logbook.note_launches(nn.functional.one_hot(actions, FLY_ON + 1)[:, :FLY_ON].double())

    def ask(self, state: Flights) -> Tensor:
        arena = state.arena
        shape = (arena.runs, default_population(arena.dim), arena.dim)
        points = arena.full(0, *shape) if state.crews else arena.uniform(*shape)
        for crew in state.crews.values():
            points.index_copy_(0, crew.rows, crew.part.sample())
        return points

    def tell(self, state: Flights, points: Tensor, values: Tensor) -> None:
        state.evaluations += values.shape[1]
        if state.logbook is None:
            state.logbook = Logbook.open(state.arena, points, values)
            return
        for crew in state.crews.values():
            crew.part.learn(values.index_select(0, crew.rows))
        state.leg.append((points, values))
        if len(state.leg) == self.period(state.arena.dim):
            state.logbook.note_leg(*(torch.cat(column, 1) for column in zip(*state.leg, strict=True)))
            state.leg = []
