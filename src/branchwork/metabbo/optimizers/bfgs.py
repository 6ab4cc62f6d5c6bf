"""BFGS on forward differences, a block of points at a time: a fast descent where the function is smooth.

Nocedal and Wright (2006), "Numerical optimization", chapter 6. An iteration spends one block on a line
search whose steps are all tried at once, then one or more on the gradient.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.cma_update import default_population
from branchwork.metabbo.optimizers.protocol import Arena, pick

_PROBE = 3e-9
_FIRST_REACH = 0.02
_PATIENCE = 2


def rounds_per_iteration(dim: int) -> int:
    return 1 + math.ceil(dim / default_population(dim))


@dataclass
class Descents:
    arena: Arena
    candidates: Tensor  # (runs, block, dim): the next line search
    x: Tensor  # (runs, 1, dim)
    value: Tensor  # (runs, 1)
    s: Tensor  # (runs, 1, dim): the last move
    gradient: Tensor  # (runs, 1, dim)
    probed: Tensor  # (runs, dim or a few more): the values one small step along each variable
    H: Tensor  # (runs, dim, dim): the inverse Hessian's estimate, or zeros
    failures: Tensor  # (runs,): line searches in a row that found nothing
    phase: int = 0

    @classmethod
    def launch(cls, arena: Arena, start: Tensor, step: Tensor) -> "Descents":
        """The descent begins at the best of `start` and some points `step` away from it."""
        (runs, dim), width = start.shape, default_population(arena.dim)
        offsets = step[:, None, None] * arena.normal(runs, width, dim)
        offsets[:, 0] = 0
        return cls(
            arena,
            candidates=(start[:, None] + offsets).clamp_(0, 1),
            x=start[:, None],
            value=arena.full(math.inf, runs, 1),
            s=arena.full(0, runs, 1, dim),
            gradient=arena.full(0, runs, 1, dim),
            probed=arena.full(0, runs, (rounds_per_iteration(dim) - 1) * width),
            H=arena.full(0, runs, dim, dim),
            failures=arena.full(0, runs),
        )

    @property
    def finished(self) -> Tensor:
        return self.failures >= _PATIENCE

    @property
    def step(self) -> Tensor:
        return self.s.abs().amax((1, 2))

    @property
    def shape(self) -> Tensor:
        return self.H

    def sample(self) -> Tensor:
        if self.phase == 0:
            return self.candidates
        _, width, dim = self.candidates.shape
        variables = torch.arange((self.phase - 1) * width, self.phase * width, device=self.x.device) % dim
        return self.x.addcmul(
            self._probes(), torch.eye(dim, dtype=self.x.dtype, device=self.x.device)[variables]
        )

    def learn(self, values: Tensor) -> None:
        _, width, dim = self.candidates.shape
        if self.phase == 0:
            self._move(values)
        else:
            self.probed[:, (self.phase - 1) * width : self.phase * width] = values
        self.phase = (self.phase + 1) % rounds_per_iteration(dim)
        if self.phase == 0:
            gradient = ((self.probed[:, :dim] - self.value)[:, None] / self._probes()).clamp_(-1e100, 1e100)
            blocked = ((self.x == 0) & (gradient > 0)) | ((self.x == 1) & (gradient < 0))
            self._update(gradient.masked_fill_(blocked, 0))
            self._aim(blocked)

    def _probes(self) -> Tensor:
        return _PROBE * (0.5 - self.x).sign_().add_(0.5).sign_()  # towards the middle, so never out of bounds

    def _move(self, values: Tensor) -> None:
        lowest, where = values.min(1, keepdim=True)
        gained = lowest < self.value
        x = torch.where(gained[..., None], pick(self.candidates, where), self.x)
        self.s = (x - self.x) * self.value.isfinite()[..., None]
        self.x, self.value = x, torch.minimum(lowest, self.value)
        self.failures = (self.failures + 1) * ~gained.flatten()
        self.H *= gained[..., None]

    def _update(self, gradient: Tensor) -> None:
        s, y, self.gradient = self.s, gradient - self.gradient, gradient
        sy = (s * y).sum(2, keepdim=True)
        identity = torch.eye(s.shape[2], dtype=s.dtype, device=s.device)
        # BFGS mends an estimate that is too large far sooner than one that is too small: so err upwards.
        H = torch.where(self.H[:, :1, :1] > 0, self.H, 20 * sy / (y * y).sum(2, keepdim=True) * identity)
        H = H * (sy / (y @ H @ y.mT)).clamp_(1, 1e3)
        V = identity - s.mT * y / sy
        H = V @ H @ V.mT + s.mT * s / sy
        self.H = torch.where((sy > 0) & H.sum((1, 2), keepdim=True).isfinite(), H, self.H)

    def _aim(self, blocked: Tensor) -> None:
        """Along the quasi-Newton direction, or without one straight down, and after a failure less far."""
        reach = _FIRST_REACH * 1e-3 ** self.failures.clamp(max=2)[:, None, None]
        steepest = reach * torch.nn.functional.normalize(self.gradient, dim=2, eps=1e-300)
        direction = torch.where(self.H[:, :1, :1] > 0, self.gradient @ self.H, steepest).masked_fill_(
            blocked, 0
        )
        width = self.candidates.shape[1]
        k = width // 3 - torch.arange(width, dtype=direction.dtype, device=direction.device)
        lengths = 2 ** (0.5 * k * k.abs().sqrt())  # dense around 1, where the step belongs on a quadratic
        self.candidates = (self.x - lengths[:, None] * direction).nan_to_num_(0.5).clamp_(0, 1)
