"""GLEET's swarm and its features.

The paper measures costs from the optimum, in units of the first best cost. No policy here may know the
optimum, so costs are measured from the first best, in units of the first median's gap to it.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from torch import Tensor

from branchwork.metabbo.compiled import compiled
from branchwork.metabbo.learned.gleet.network import FEATURES, GLEETPolicy
from branchwork.metabbo.optimizers.protocol import Arena
from branchwork.metabbo.optimizers.pso import Swarm
from branchwork.metabbo.outcomes import Floats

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
    features: Tensor  # (runs, particles, 3 * FEATURES): now, at its own last gain, and at the swarm's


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
        shares, zero = arena.full(0.5, runs, PARTICLES, 1), arena.full(0, runs, 1)
        features = arena.full(0, runs, PARTICLES, 3 * FEATURES, dtype=torch.float32)
        stagnations = arena.full(0, runs, PARTICLES), arena.full(0, runs, 1)
        return Watch(Swarm.scatter(arena, PARTICLES), shares, zero, zero, *stagnations, features)

    def observe(self, state: Watch) -> Tensor:
        return state.features.to(state.shares.device, copy=True)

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
        if not swarm.evaluations:
            state.first_best = lowest = values.amin(1, keepdim=True)
            state.unit = (values.median(1, keepdim=True).values - lowest).clamp_(min=1e-300)
        given = (swarm.x, values, swarm.own_best, swarm.own_best_value, state.first_best, state.unit)
        kept = (state.stagnation, state.swarm_stagnation, state.features)
        arrays = [tensor.cpu().contiguous().numpy() for tensor in (*given, *kept)]
        generations = swarm.arena.budget / PARTICLES
        _describe(1 - (swarm.evaluations + PARTICLES) / swarm.arena.budget, generations, *arrays)
        state.stagnation, state.swarm_stagnation, state.features = map(torch.from_numpy, arrays[-3:])
        swarm.remember(values)


@compiled
def _describe(
    left: float,
    generations: float,
    x: Floats,
    values: Floats,
    own_best: Floats,
    own_best_value: Floats,
    first_best: Floats,
    unit: Floats,
    stagnation: Floats,
    swarm_stagnation: Floats,
    features: NDArray[np.float32],
) -> None:
    """Brings the last three up to date with a generation that the swarm has not yet remembered."""
    runs, particles, dim = x.shape
    for r in range(runs):
        leader = holder = 0
        for i in range(particles):
            leader = i if values[r, i] < values[r, leader] else leader
            holder = i if own_best_value[r, i] < own_best_value[r, holder] else holder
        swarm_gained = values[r, leader] < own_best_value[r, holder]
        best = x[r, leader] if swarm_gained else own_best[r, holder]
        lowest = min(values[r, leader], own_best_value[r, holder])
        swarm_stagnation[r, 0] = 0 if swarm_gained else swarm_stagnation[r, 0] + 1
        for i in range(particles):
            gained, value = values[r, i] < own_best_value[r, i], values[r, i]
            stagnation[r, i] = 0 if gained else stagnation[r, i] + 1
            far = own_far = product = 0.0
            for d in range(dim):
                to_best, to_own = best[d] - x[r, i, d], (own_best[r, i, d] - x[r, i, d]) * (1.0 - gained)
                far, own_far, product = far + to_best**2, own_far + to_own**2, product + to_best * to_own
            now = (
                (value - first_best[r, 0]) / unit[r, 0],
                (value - lowest) / unit[r, 0],
                max(0.0, value - own_best_value[r, i]) / unit[r, 0],
                left,
                stagnation[r, i] / generations,
                swarm_stagnation[r, 0] / generations,
                math.sqrt(far / dim),
                math.sqrt(own_far / dim),
                product / (math.sqrt(far * own_far) + 1e-30),
            )
            for c in range(FEATURES):
                features[r, i, c] = min(max(now[c], -_FEATURE_LIMIT), _FEATURE_LIMIT)
            for c in range(FEATURES if gained else 0):
                features[r, i, FEATURES + c] = features[r, i, c]
        for i in range(particles if swarm_gained else 0):
            for c in range(FEATURES):
                features[r, i, 2 * FEATURES + c] = features[r, leader, c]
