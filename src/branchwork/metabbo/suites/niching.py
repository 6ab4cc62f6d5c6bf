"""The 20 problems of the CEC 2013 niching competition, negated so that they are minimised.

Li, Engelbrecht and Epitropakis (2013), "Benchmark functions for CEC'2013 special session and competition on
niching methods for multimodal function optimization". The shifts and rotations in `data/` are theirs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor

from branchwork.metabbo.suites import classic
from branchwork.metabbo.suites.formula import Formula

_DATA = Path(__file__).parent / "data" / "cec2013-niching.safetensors"
_Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class NichingProblem(Formula):
    peaks: Tensor
    """`(peaks, dim)`: every global optimum. The measure uses them; optimizers never see them."""


def _trap(x: Tensor) -> Tensor:
    knots = x.new_tensor([0, 2.5, 5, 7.5, 12.5, 17.5, 22.5, 27.5, 30])
    heights = x.new_tensor([200, 0, 160, 0, 140, 0, 160, 0, 200])
    left = torch.bucketize(x[:, 0].contiguous(), knots[1:-1])
    return -heights[left].lerp(heights[left + 1], (x[:, 0] - knots[left]) / knots.diff()[left])


def _equal_maxima(x: Tensor) -> Tensor:
    return -((5 * math.pi * x[:, 0]).sin() ** 6)


def _uneven_maxima(x: Tensor) -> Tensor:
    return _equal_maxima(x**0.75 - 0.05) * (-2 * ((x[:, 0] - 0.08) / 0.854) ** 2).exp2()


def _himmelblau(x: Tensor) -> Tensor:
    a, b = x.unbind(1)
    return (a * a + b - 11) ** 2 + (a + b * b - 7) ** 2 - 200


def _camel_back(x: Tensor) -> Tensor:
    a, b = x.unbind(1)
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def _shubert(x: Tensor) -> Tensor:
    j = torch.arange(1, 6).to(x)
    return (((j + 1) * x[..., None] + j).cos_() @ j).prod(1)


def _vincent(x: Tensor) -> Tensor:
    return -(10 * x.log()).sin_().mean(1)


def _modified_rastrigin(x: Tensor) -> Tensor:
    return (10 + 9 * (math.tau * x * x.new_tensor([3, 4])).cos_()).sum(1)


@dataclass(frozen=True)
class _Composition:
    """A weighted sum of functions, each of which is 0 and outweighs the rest at its own optimum."""

    functions: list[_Function]
    sigmas: Tensor  # (functions,)
    shifts: Tensor  # (functions, dim)
    matrices: Tensor  # (functions, dim, dim): stretch and rotation
    heights: Tensor  # (functions,): each one's value at the corner (5, ..., 5), before the shift

    def __call__(self, x: Tensor) -> Tensor:
        offsets = x - self.shifts.to(x)[:, None]
        z = offsets @ self.matrices.to(x)
        values = torch.stack([f(part) for f, part in zip(self.functions, z, strict=True)], 1)
        weights = (-classic.sphere(offsets).T / (2 * x.shape[1] * self.sigmas.to(x) ** 2)).exp_()
        largest = weights.amax(1, keepdim=True)
        weights = torch.where(weights == largest, weights, weights * (1 - largest**10))
        weights = weights + (largest == 0)  # far outside the bounds, all count alike
        return 2000 * (weights * values / self.heights.to(x)).sum(1) / weights.sum(1)


# By composition: its functions, each used twice, then each use's width σ and stretch λ.
_COMPOSITIONS: dict[int, tuple[list[_Function], list[float], list[float]]] = {
    1: ([classic.griewank, classic.weierstrass, classic.sphere], [1] * 6, [1, 1, 8, 8, 1 / 5, 1 / 5]),
    2: (
        [classic.rastrigin, classic.weierstrass, classic.griewank, classic.sphere],
        [1] * 8,
        [1, 1, 10, 10, 1 / 10, 1 / 10, 1 / 7, 1 / 7],
    ),
    3: (
        [classic.griewank_rosenbrock, classic.weierstrass, classic.griewank],
        [1, 1, 2, 2, 2, 2],
        [1 / 4, 1 / 10, 2, 1, 2, 5],
    ),
    4: (
        [classic.rastrigin, classic.griewank_rosenbrock, classic.weierstrass, classic.griewank],
        [1, 1, 1, 1, 1, 2, 2, 2],
        [4, 1, 4, 1, 1 / 10, 1 / 5, 1 / 10, 1 / 40],
    ),
}
_COMPOSITION_OF = dict(zip(range(11, 21), (1, 2, 3, 3, 4, 3, 4, 3, 4, 4), strict=True))


def _composition(number: int, dim: int) -> NichingProblem:
    pairs, sigmas, stretches = _COMPOSITIONS[number]
    functions, data = [f for f in pairs for _ in range(2)], load_file(_DATA)
    shifts = torch.tensor(data["optima"][: len(functions), :dim])
    rotations = data[f"CF{number}_D{dim}"] if number > 2 else np.eye(dim)
    matrices = torch.tensor(rotations / np.array(stretches)[:, None, None])
    heights = torch.stack([f(5 * matrix.sum(0)) for f, matrix in zip(functions, matrices, strict=True)])
    composed = _Composition(functions, shifts.new_tensor(sigmas), shifts, matrices, heights)
    return NichingProblem(composed, [(-5.0, 5.0)] * dim, 0.0, shifts)


def _shubert_peaks(dim: int) -> list[tuple[float, ...]]:
    """The product is lowest where one factor is at its lowest and the others at their highest."""
    lows, highs = ([first + math.tau * k for k in range(3)] for first in (-7.708313735, -7.083506407))
    return [
        point
        for lowest in range(dim)
        for point in product(*(lows if axis == lowest else highs for axis in range(dim)))
    ]


def niching_problem(function: int, dim: int) -> NichingProblem:
    """The competition's problem of that number, which has only the one dimension."""
    if function in _COMPOSITION_OF:
        return _composition(_COMPOSITION_OF[function], dim)
    made = partial(_from_peaks, dim)
    match function:
        case 1:
            return made(_trap, (0, 30), [0, 30])
        case 2:
            return made(_equal_maxima, (0, 1), [0.1, 0.3, 0.5, 0.7, 0.9])
        case 3:
            return made(_uneven_maxima, (0, 1), [0.079699779582])
        case 4:
            roots = [(-2.805118087, 3.131312518), (-3.779310253, -3.283185991), (3.584428340, -1.848126527)]
            return made(_himmelblau, (-6, 6), [(3, 2), *roots])
        case 5:
            peaks = torch.tensor([[1], [-1]]) * torch.tensor([0.089842013, -0.712656403], dtype=torch.float64)
            return NichingProblem(
                _camel_back, [(-1.9, 1.9), (-1.1, 1.1)], float(_camel_back(peaks)[0]), peaks
            )
        case 6 | 8:
            return made(_shubert, (-10, 10), _shubert_peaks(dim))
        case 7 | 9:
            crests = [math.exp((math.pi / 2 + math.tau * k) / 10) for k in range(-2, 4)]
            return made(_vincent, (0.25, 10), list(product(crests, repeat=dim)))
        case _:
            troughs = ([(j + 0.5) / k for j in range(k)] for k in (3, 4))
            return made(_modified_rastrigin, (0, 1), list(product(*troughs)))


def _from_peaks(dim: int, f: _Function, bounds: tuple[float, float], points: object) -> NichingProblem:
    peaks = torch.tensor(points, dtype=torch.float64).reshape(-1, dim)
    return NichingProblem(f, [bounds] * dim, float(f(peaks).min()), peaks)
