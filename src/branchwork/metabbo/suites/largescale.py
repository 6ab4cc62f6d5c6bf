"""COCO's large-scale suite: the 24 BBOB functions with rotations whose cost is linear in the dimension.

Elhara et al. (2019), "COCO: the large scale black-box optimization benchmarking (bbob-largescale) test
suite". A rotation is a permutation, then a rotation of each block of 40 variables, then another permutation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from branchwork.metabbo.problems import functions as bbob
from branchwork.metabbo.problems import instances as coco
from branchwork.metabbo.problems.transforms import (
    asymmetric,
    conditioned,
    oscillated,
    penalty,
    powers,
    squared_norm,
)
from branchwork.metabbo.suites.formula import Formula

_BLOCK, _STREAM = 40, 1_000_000

# By function: the random streams of the first and second permutation of R, and of Q.
_PERMUTATION_STREAMS = {
    **dict.fromkeys((6, 7), ((4, 5), (2, 3))),
    **dict.fromkeys((9, 10, 11, 12, 14, 19), ((2, 3), (2, 3))),
    13: ((3, 4), (5, 6)),
    15: ((3, 4), (5, 6)),
    **dict.fromkeys((16, 17, 18, 23, 24), ((5, 6), (3, 4))),
}


@dataclass(frozen=True)
class _Rotation:
    """Stands in for a matrix in `x @ R`, so that most of BBOB's formulas serve unchanged."""

    before: Tensor  # (dim,)
    blocks: Tensor  # (blocks, size, size), transposed since points are rows
    after: Tensor

    def __rmatmul__(self, x: Tensor) -> Tensor:
        parts = x.index_select(-1, self.before.to(x.device)).unflatten(-1, (len(self.blocks), -1))
        turned = torch.einsum("...bi,bij->...bj", parts, self.blocks.to(x.device))
        return turned.flatten(-2).index_select(-1, self.after.to(x.device))


@dataclass(frozen=True)
class _Instance:
    x_opt: Tensor  # (dim,)
    R: _Rotation
    Q: _Rotation
    peaks: Tensor | None = None  # (peaks, dim), rotated, as offsets from the highest
    widths: Tensor | None = None


def _scale(x: Tensor) -> float:
    """γ, which keeps the values of a sum over the variables comparable between dimensions."""
    return min(1, _BLOCK / x.shape[-1])


def _special_axes(x: Tensor) -> int:
    return -(-x.shape[-1] // _BLOCK)


def _valley(z: Tensor) -> Tensor:
    head, tail = z[..., :-1] + 1, z[..., 1:] + 1
    return 100 * (head * head - tail).square_() + (head - 1).square_()


def _attractive_sector(x: Tensor, p: _Instance) -> Tensor:
    z = conditioned(10, (x - p.x_opt) @ p.Q) @ p.R
    return oscillated(_scale(x) * squared_norm(torch.where(z * p.x_opt > 0, 100 * z, z))) ** 0.9


def _step_ellipsoid(x: Tensor, p: _Instance) -> Tensor:
    z = conditioned(10, (x - p.x_opt) @ p.Q)
    stepped = torch.where(z.abs() > 0.5, (z + 0.5).floor_(), (10 * z + 0.5).floor_() / 10)
    slope = z[..., 0].abs() * x.shape[-1] / 1e4
    return 0.1 * _scale(x) * torch.maximum(slope, (stepped @ p.R).square_() @ powers(100, x)) + penalty(x)


def _rosenbrock(x: Tensor, p: _Instance) -> Tensor:
    return _valley(x - p.x_opt).sum(-1)


def _rotated_rosenbrock(x: Tensor, p: _Instance) -> Tensor:
    return _valley((x - p.x_opt) @ p.Q).sum(-1)


def _discus(x: Tensor, p: _Instance) -> Tensor:
    z, axes = oscillated((x - p.x_opt) @ p.R), _special_axes(x)
    return 1e6 * squared_norm(z[..., :axes]) + squared_norm(z[..., axes:])


def _bent_cigar(x: Tensor, p: _Instance) -> Tensor:
    z, axes = asymmetric(0.5, (x - p.x_opt) @ p.R) @ p.R, _special_axes(x)
    return squared_norm(z[..., :axes]) + 1e6 * squared_norm(z[..., axes:])


def _sharp_ridge(x: Tensor, p: _Instance) -> Tensor:
    z, axes = conditioned(10, (x - p.x_opt) @ p.Q) @ p.R, _special_axes(x)
    return squared_norm(z[..., :axes]) + 100 * squared_norm(z[..., axes:]).sqrt_()


def _griewank_rosenbrock(x: Tensor, p: _Instance) -> Tensor:
    s = _valley(x @ p.Q - 0.5)
    return 10 * (s / 4000 - s.cos()).mean(-1) + 10


def _gallagher(x: Tensor, p: _Instance) -> Tensor:
    assert p.peaks is not None
    assert p.widths is not None
    z, peaks, widths = (x - p.x_opt) @ p.Q, p.peaks.to(x), p.widths.to(x)
    distances = (z * z) @ widths.T - 2 * z @ (widths * peaks).T + (widths * peaks * peaks).sum(1)
    heights = torch.cat([x.new_tensor([10]), torch.linspace(1.1, 9.1, len(peaks) - 1, dtype=x.dtype).to(x)])
    highest = (heights.log() - distances / (2 * x.shape[-1])).amax(-1).exp_()
    return oscillated(10 - highest) ** 2 + penalty(x)


_FORMULAS: dict[int, Callable[[Tensor, Any], Tensor]] = bbob.FUNCTIONS | {
    6: _attractive_sector,
    7: _step_ellipsoid,
    8: _rosenbrock,
    9: _rotated_rosenbrock,
    11: _discus,
    12: _bent_cigar,
    13: _sharp_ridge,
    19: _griewank_rosenbrock,
    21: _gallagher,
    22: _gallagher,
}
# The functions that γ multiplies, each with the weight of its boundary penalty, which γ leaves alone.
_SCALED = dict.fromkeys((1, 2, 3, 5, *range(8, 16)), 0.0) | {4: 100.0, 24: 1e4}


def largescale_problem(function: int, instance: int, dim: int) -> Formula:
    """COCO's problem of that number, in 20 dimensions or a multiple of 40."""
    optimum = coco.optimal_value(function, instance)
    values = partial(_values, function, _draw(function, instance, dim), optimum)
    return Formula(values, [(-5.0, 5.0)] * dim, optimum)


def _values(function: int, p: _Instance, optimum: float, x: Tensor) -> Tensor:
    errors = _FORMULAS[function](x, _Instance(p.x_opt.to(x), p.R, p.Q, p.peaks, p.widths))
    if function in _SCALED:
        errors = _scale(x) * errors
        if weight := _SCALED[function]:
            errors += (1 - _scale(x)) * weight * penalty(x)
    return errors + optimum


def _draw(function: int, instance: int, dim: int) -> _Instance:
    seed = coco.instance_seed(function, instance)
    of_R, of_Q = _PERMUTATION_STREAMS.get(function, ((), ()))
    R, Q = _rotation(dim, seed + _STREAM, seed, of_R), _rotation(dim, seed, seed, of_Q)
    if function in (21, 22):
        drawn = coco.gallagher_peaks(function, dim, seed)
        peaks, widths = torch.as_tensor(drawn["peaks"]), torch.as_tensor(drawn["widths"])
        return _Instance(peaks[0], R, Q, (peaks - peaks[0]) @ Q, widths)
    like = {9: 8, 19: 1}.get(function, function)  # f9 is shifted as f8 is, and f19 is not shifted
    return _Instance(torch.as_tensor(coco.optimal_point(like, dim, seed, np.eye(1))), R, Q)


def _rotation(dim: int, block_seed: int, seed: int, streams: tuple[int, ...]) -> _Rotation:
    size = min(dim, _BLOCK)
    blocks = np.stack([coco.rotation(size, block_seed + _STREAM * block).T for block in range(dim // size)])
    before, after = [_permutation(dim, seed + _STREAM * stream) for stream in streams] or [
        torch.arange(dim)
    ] * 2
    return _Rotation(before, torch.as_tensor(blocks), after)


def _permutation(dim: int, seed: int) -> Tensor:
    """Each variable, in a random order, changes places with one at most a third of the dimension away."""
    order, reach = list(range(dim)), dim // 3
    if dim > _BLOCK:
        for swap, first in enumerate(np.argsort(coco.uniform(dim, seed)).tolist(), 1):
            low, high = max(0, first - reach), min(dim - 1, first + reach)
            second = low + int(coco.uniform(1, seed + 1000 * swap)[0] * (high - low))
            second += second >= first
            order[first], order[second] = order[second], order[first]
    return torch.tensor(order)
