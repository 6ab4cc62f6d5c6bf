"""Particle swarm optimization with falling inertia.

Shi and Eberhart (1998), "A modified particle swarm optimizer".
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.de import replaced
from branchwork.metabbo.optimizers.protocol import Arena, pick

_TOP_SPEED = 0.1
_FIRST_INERTIA, _LAST_INERTIA = 0.9, 0.4


@dataclass
class Swarm:
    arena: Arena
    x: Tensor  # (runs, particles, dim)
    v: Tensor
    own_best: Tensor
    own_best_value: Tensor  # (runs, particles)
    best: Tensor  # (runs, 1, dim)
    evaluations: int = 0

    @classmethod
    def scatter(cls, arena: Arena, particles: int) -> "Swarm":
        x = arena.uniform(arena.runs, particles, arena.dim)
        v = _TOP_SPEED * (2 * arena.uniform(*x.shape) - 1)
        return cls(arena, x, v, x, arena.full(math.inf, arena.runs, particles), x[:, :1])

    def fly(self, own_pull: Tensor, swarm_pull: Tensor) -> None:
        inertia = _FIRST_INERTIA - (_FIRST_INERTIA - _LAST_INERTIA) * self.evaluations / self.arena.budget
        self.v.mul_(inertia).addcmul_(own_pull, self.own_best - self.x).addcmul_(
            swarm_pull, self.best - self.x
        )
        self.x = (self.x + self.v.clamp_(-_TOP_SPEED, _TOP_SPEED)).clamp_(0, 1)

    def remember(self, values: Tensor) -> None:
        self.own_best = replaced(self.own_best, values < self.own_best_value, self.x)
        self.own_best_value = torch.minimum(values, self.own_best_value)
        self.best = pick(self.own_best, self.own_best_value.argmin(1, keepdim=True))
        self.evaluations += values.shape[1]


@dataclass(frozen=True)
class PSO:
    population: int = 50
    c1: float = 2.0
    c2: float = 2.0

    def start(self, arena: Arena) -> Swarm:
        return Swarm.scatter(arena, self.population)

    def ask(self, state: Swarm) -> Tensor:
        if state.evaluations:
            r1, r2 = state.arena.uniform(2, *state.x.shape)
            state.fly(r1.mul_(self.c1), r2.mul_(self.c2))
        return state.x

    def tell(self, state: Swarm, points: Tensor, values: Tensor) -> None:
        state.remember(values)
