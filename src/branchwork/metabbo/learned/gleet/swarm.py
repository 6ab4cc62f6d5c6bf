"""GLEET's swarm and its features.

The paper measures costs from the optimum, in units of the first best cost. No policy here may know the
optimum, so costs are measured from the first best, in units of the first median's gap to it.
"""

from dataclasses import dataclass

import torch
from gymnasium.spaces import Box
from torch import Tensor

from branchwork.metabbo.learned.gleet.network import FEATURES, GLEETPolicy
from branchwork.metabbo.optimizers.protocol import Arena, pick
from branchwork.metabbo.optimizers.pso import Swarm

PARTICLES = 100
_PULL = 4.1
_FEATURE_LIMIT = 10


@dataclass
class Watch:
    swarm: Swarm
    shares: Tensor  # (runs, particles, 1): of the pull, how much goes to the particle's own best
    first_best: Tensor  # (runs, 1)
    unit: Tensor
    stagnation: Tensor  # (runs, particles): generations since each particle's last gain
    swarm_stagnation: Tensor  # (runs, 1)
    now: Tensor  # (runs, particles, FEATURES)
    at_own_gain: Tensor
    at_swarm_gain: Tensor  # (runs, 1, FEATURES)


@dataclass(frozen=True)
class GLEET:
    def spaces(self, dim: int) -> tuple[Box, Box]:
        return Box(-_FEATURE_LIMIT, _FEATURE_LIMIT, (PARTICLES, 3 * FEATURES)), Box(0, 1, (PARTICLES,))

    def period(self, dim: int) -> int:
        return 1

    def policy(self) -> GLEETPolicy:
        return GLEETPolicy()

    def start(self, arena: Arena) -> Watch:
        runs = arena.runs
        zero, blank = arena.full(0, runs, 1), arena.full(0, runs, PARTICLES, FEATURES, dtype=torch.float32)
        shares, stagnation = arena.full(0.5, runs, PARTICLES, 1), arena.full(0, runs, PARTICLES)
        return Watch(
            Swarm.scatter(arena, PARTICLES), shares, zero, zero, stagnation, zero, blank, blank, blank[:, :1]
        )

    def observe(self, state: Watch) -> Tensor:
        return torch.cat([state.now, state.at_own_gain, state.at_swarm_gain.expand_as(state.now)], 2)

    def steer(self, state: Watch, actions: Tensor) -> None:
        state.shares = actions.double().clamp(0, 1)[..., None]

    def ask(self, state: Watch) -> Tensor:
        swarm = state.swarm
        if swarm.evaluations:
            r1, r2 = swarm.arena.uniform(2, swarm.arena.runs, PARTICLES, 1)
            swarm.fly(_PULL * state.shares * r1, _PULL * (1 - state.shares) * r2)
        return swarm.x

    def tell(self, state: Watch, points: Tensor, values: Tensor) -> None:
        swarm = state.swarm
        lowest, leader = values.min(1, keepdim=True)
        if not swarm.evaluations:
            state.first_best = lowest
            state.unit = (values.median(1, keepdim=True).values - lowest).clamp_(min=1e-300)
        gained, swarm_gained = (
            values < swarm.own_best_value,
            lowest < swarm.own_best_value.amin(1, keepdim=True),
        )
        state.stagnation = (state.stagnation + 1) * ~gained
        state.swarm_stagnation = (state.swarm_stagnation + 1) * ~swarm_gained
        swarm.remember(values)
        state.now = _features(state, values)
        state.at_own_gain = torch.where(gained[..., None], state.now, state.at_own_gain)
        state.at_swarm_gain = torch.where(
            swarm_gained[..., None], pick(state.now, leader), state.at_swarm_gain
        )


def _features(state: Watch, values: Tensor) -> Tensor:
    swarm, arena = state.swarm, state.swarm.arena
    generations = arena.budget / PARTICLES
    to_best, to_own = swarm.best - swarm.x, swarm.own_best - swarm.x
    far, own_far = to_best.norm(dim=2), to_own.norm(dim=2)
    columns = [
        (values - state.first_best) / state.unit,
        (values - swarm.own_best_value.amin(1, keepdim=True)) / state.unit,
        (values - swarm.own_best_value) / state.unit,
        torch.full_like(values, 1 - swarm.evaluations / arena.budget),
        state.stagnation / generations,
        state.swarm_stagnation.expand_as(values) / generations,
        far / arena.dim**0.5,
        own_far / arena.dim**0.5,
        (to_best * to_own).sum(2) / (far * own_far + 1e-30),
    ]
    return torch.stack(columns, 2).clamp_(-_FEATURE_LIMIT, _FEATURE_LIMIT).float()
