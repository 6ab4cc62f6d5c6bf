"""A global search along one variable after another: it solves separable functions, however rugged.

Pošík and Baudiš (2015), "Dimension selection in axis-parallel Brent-STEP method for black-box optimization
of separable continuous functions", here with a block of points at a time.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.cma_update import default_population
from branchwork.metabbo.optimizers.protocol import Arena

_HOPED_GAIN = 1e-3


@dataclass
class Sweeps:
    arena: Arena
    x: Tensor  # (runs, dim)
    lines: Tensor  # (runs,): how many have been searched
    positions: Tensor  # (runs, rounds × block): tried along the current line
    values: Tensor
    step: Tensor  # (runs,): the mean move so far
    phase: int = 0

    @classmethod
    def launch(cls, arena: Arena, start: Tensor, rounds: int) -> "Sweeps":
        """Each line is searched for `rounds` blocks."""
        runs = len(start)
        positions, values = arena.full(0, 2, runs, rounds * default_population(arena.dim))
        return cls(
            arena, start, arena.full(0, runs, dtype=torch.long), positions, values, arena.full(0, runs)
        )

    @property
    def finished(self) -> Tensor:
        return self.lines >= self.arena.dim

    @property
    def shape(self) -> Tensor:
        return self.arena.full(0, len(self.x), self.arena.dim, self.arena.dim)

    def sample(self) -> Tensor:
        width, axis = default_population(self.arena.dim), self._axis()
        if self.phase == 0:
            strata = torch.arange(width - 3, device=axis.device) + self.arena.uniform(len(axis), width - 3)
            ends = self.arena.tensor([0, 1]).expand(len(axis), 2)
            chosen = torch.cat([self.x.gather(1, axis), ends, strata / (width - 3)], 1)
        else:
            t, order = self.positions[:, : self.phase * width].sort(dim=1, stable=True)
            f = self.values.gather(1, order)
            chosen = torch.cat([_around_vertex(t, f), _easiest_intervals(t, f, width - 3)], 1)
        self.positions[:, self.phase * width : (self.phase + 1) * width] = chosen
        return (
            self.x[:, None]
            .repeat(1, width, 1)
            .scatter_(2, axis[:, None].expand(-1, width, 1), chosen[..., None])
        )

    def learn(self, values: Tensor) -> None:
        width = values.shape[1]
        self.values[:, self.phase * width : (self.phase + 1) * width] = values
        self.phase = (self.phase + 1) % (self.values.shape[1] // width)
        if self.phase == 0:
            best = self.positions.gather(1, self.values.argmin(1, keepdim=True))
            self.x, self.lines = self.x.scatter(1, self._axis(), best), self.lines + 1
            self.step = self.step + ((best[:, 0] - self.positions[:, 0]).abs() - self.step) / self.lines

    def _axis(self) -> Tensor:
        return self.lines[:, None] % self.arena.dim


def _easiest_intervals(t: Tensor, f: Tensor, count: int) -> Tensor:
    """STEP: split where the gentlest parabola through both ends would dip below the best value."""
    gaps = f - f.amin(1, keepdim=True)
    depths = (
        gaps + _HOPED_GAIN * gaps[:, :: max(1, t.shape[1] // 16)].mean(1, keepdim=True) + 1e-300
    ).sqrt_()
    left, both, lengths = depths[:, :-1], depths[:, :-1] + depths[:, 1:], t.diff(dim=1)
    easiest = (lengths / both).topk(count, dim=1).indices
    return (t[:, :-1] + lengths * (left / both).clamp_(0.3, 0.7)).gather(1, easiest)


def _around_vertex(t: Tensor, f: Tensor) -> Tensor:
    """Brent: the vertex of the parabola through the best point and its neighbours, and a point each side."""
    three = f.argmin(1, keepdim=True).clamp_(1, t.shape[1] - 2) + torch.arange(-1, 2, device=t.device)
    (a, b, c), (fa, fb, fc) = t.gather(1, three).split(1, 1), f.gather(1, three).split(1, 1)
    left, right = (b - a) * (fb - fc), (b - c) * (fb - fa)
    vertex = (b - 0.5 * ((b - a) * left - (b - c) * right) / (left - right)).nan_to_num_(0).clamp_(a, c)
    trio: Tensor = vertex + (c - a) / 10 * torch.arange(-1, 2, device=t.device)
    return trio.clamp_(0, 1)
