"""The 24 noiseless BBOB functions, less their optimal value, in the symbols of their definition.

Hansen, Finck, Ros and Auger (2009), "Real-parameter black-box optimization benchmarking 2009: noiseless
functions definitions". Each takes points `(instances, n, dim)` and returns errors `(instances, n)`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from branchwork.metabbo.problems.transforms import (
    asymmetric,
    conditioned,
    oscillated,
    penalty,
    powers,
    ramp,
    sawteeth,
    squared_norm,
)


@dataclass(frozen=True)
class Instances:
    """Instances of one function. Points are rows, so `x @ R` is the definition's R x."""

    x_opt: Tensor  # (instances, 1, dim)
    R: Tensor  # (instances, dim, dim)
    Q: Tensor
    peaks: Tensor | None = None  # (instances, dim, peaks)
    widths: Tensor | None = None


def _ripples(z: Tensor) -> Tensor:
    return 10 * (z.shape[-1] - (math.tau * z).cos_().sum(-1))


def _valley(z: Tensor) -> Tensor:
    """Rosenbrock's terms, moved so that they vanish at z = 0."""
    z = max(1, math.sqrt(z.shape[-1]) / 8) * z + 1
    # Whole rows are far quicker than slices of them, so the last variable's term is made and then dropped.
    return (z * z).sub_(z.roll(-1)).square_().mul_(100).add_(z.sub_(1).square_())[..., :-1]


def _twisted(alpha: float, x: Tensor, p: Instances) -> Tensor:
    """R Λ^α Q (x − x_opt)."""
    return conditioned(alpha, (x - p.x_opt) @ p.Q) @ p.R


def sphere(x: Tensor, p: Instances) -> Tensor:
    return squared_norm(x - p.x_opt)


def separable_ellipsoid(x: Tensor, p: Instances) -> Tensor:
    return oscillated(x - p.x_opt).square_() @ powers(1e6, x)


def separable_rastrigin(x: Tensor, p: Instances) -> Tensor:
    z = conditioned(10, asymmetric(0.2, oscillated(x - p.x_opt)))
    return _ripples(z) + squared_norm(z)


def bueche_rastrigin(x: Tensor, p: Instances) -> Tensor:
    z = conditioned(10, oscillated(x - p.x_opt))
    z[..., ::2] += 9 * z[..., ::2].relu()
    return _ripples(z) + squared_norm(z) + 100 * penalty(x)


def linear_slope(x: Tensor, p: Instances) -> Tensor:
    return (5 - x * p.x_opt.sign()).relu_() @ powers(10, x)


def attractive_sector(x: Tensor, p: Instances) -> Tensor:
    z = _twisted(10, x, p)
    return oscillated(squared_norm(torch.where(z * p.x_opt > 0, 100 * z, z))) ** 0.9


def step_ellipsoid(x: Tensor, p: Instances) -> Tensor:
    z = conditioned(10, (x - p.x_opt) @ p.Q)
    stepped = torch.where(z.abs() > 0.5, (z + 0.5).floor_(), (10 * z + 0.5).floor_() / 10)
    ellipsoid = (stepped @ p.R).square_() @ powers(100, x)
    return 0.1 * torch.maximum(z[..., 0].abs() / 1e4, ellipsoid) + penalty(x)


def rosenbrock(x: Tensor, p: Instances) -> Tensor:
    return _valley(x - p.x_opt).sum(-1)


def rotated_rosenbrock(x: Tensor, p: Instances) -> Tensor:
    return _valley((x - p.x_opt) @ p.Q).sum(-1)


def ellipsoid(x: Tensor, p: Instances) -> Tensor:
    return oscillated((x - p.x_opt) @ p.R).square_() @ powers(1e6, x)


def discus(x: Tensor, p: Instances) -> Tensor:
    z = oscillated((x - p.x_opt) @ p.R)
    return 1e6 * z[..., 0] ** 2 + squared_norm(z[..., 1:])


def bent_cigar(x: Tensor, p: Instances) -> Tensor:
    z = asymmetric(0.5, (x - p.x_opt) @ p.R) @ p.R
    return z[..., 0] ** 2 + 1e6 * squared_norm(z[..., 1:])


def sharp_ridge(x: Tensor, p: Instances) -> Tensor:
    z = _twisted(10, x, p)
    return z[..., 0] ** 2 + 100 * squared_norm(z[..., 1:]).sqrt_()


def different_powers(x: Tensor, p: Instances) -> Tensor:
    z = (x - p.x_opt) @ p.R
    return z.abs_().pow_(2 + 4 * ramp(x)).sum(-1).sqrt_()


def rastrigin(x: Tensor, p: Instances) -> Tensor:
    z = conditioned(10, asymmetric(0.2, oscillated((x - p.x_opt) @ p.R)) @ p.Q) @ p.R
    return _ripples(z) + squared_norm(z)


def weierstrass(x: Tensor, p: Instances) -> Tensor:
    z = conditioned(0.01, oscillated((x - p.x_opt) @ p.R) @ p.Q) @ p.R
    phase, waves = math.tau * (z + 0.5), torch.zeros_like(z)
    for k in range(12):
        waves.add_((3**k * phase).cos_(), alpha=0.5**k)
    return 10 * (waves.mean(-1) + (2 - 0.5**11)) ** 3 + 10 / x.shape[-1] * penalty(x)


def _schaffers(alpha: float, x: Tensor, p: Instances) -> Tensor:
    squares = conditioned(alpha, asymmetric(0.5, (x - p.x_opt) @ p.R) @ p.Q).square_()
    log_s = (squares[..., :-1] + squares[..., 1:]).log_().mul_(0.5)
    rings = (0.2 * log_s).exp_().mul_(50).sin_().square_().add_(1)
    return ((0.5 * log_s).exp_() * rings).mean(-1) ** 2 + 10 * penalty(x)


def schaffers(x: Tensor, p: Instances) -> Tensor:
    return _schaffers(10, x, p)


def ill_conditioned_schaffers(x: Tensor, p: Instances) -> Tensor:
    return _schaffers(1000, x, p)


def griewank_rosenbrock(x: Tensor, p: Instances) -> Tensor:
    s = _valley((x - p.x_opt) @ p.Q)
    return 10 * (s / 4000 - s.cos()).mean(-1) + 10


def schwefel(x: Tensor, p: Instances) -> Tensor:
    offset = 2 * p.x_opt.sign() * (x - p.x_opt)
    offset[..., 1:] += 0.25 * offset[..., :-1]
    z = 100 * (conditioned(10, offset) + 2 * p.x_opt.abs())
    return 0.01 * (penalty(z, 500) + 418.9828872724339 - (z * z.abs().sqrt_().sin_()).mean(-1))


def gallagher(x: Tensor, p: Instances) -> Tensor:
    assert p.peaks is not None
    assert p.widths is not None
    # The squares are expanded, so that all peaks cost two matrix products; they are expanded around the
    # highest peak, which therefore loses no digits.
    z, peaks = (x - p.x_opt) @ p.Q, p.Q.mT @ (p.peaks - p.x_opt.mT)
    pulls = p.widths * peaks
    distances = (pulls * peaks).sum(-2, keepdim=True).baddbmm(z * z, p.widths).baddbmm_(z, pulls, alpha=-2)
    heights = torch.cat(
        [x.new_tensor([10]), torch.linspace(1.1, 9.1, peaks.shape[-1] - 1, dtype=x.dtype).to(x)]
    )
    highest = distances.mul_(-0.5 / x.shape[-1]).add_(heights.log_()).amax(-1).exp_()
    return oscillated(10 - highest) ** 2 + penalty(x)


def katsuura(x: Tensor, p: Instances) -> Tensor:
    dim = x.shape[-1]
    teeth = sawteeth(_twisted(100, x, p))
    exponent: Tensor = (teeth * (1 + (dim - 1) * ramp(x))).log1p_().sum(-1) * (10 / dim**1.2)
    return 10 / dim**2 * exponent.expm1_() + penalty(x)


def lunacek(x: Tensor, p: Instances) -> Tensor:
    dim = x.shape[-1]
    s = 1 - 0.5 / (math.sqrt(dim + 20) - 4.1)
    mu_0, mu_1 = 2.5, -math.sqrt((2.5**2 - 1) / s)
    mirrored = 2 * p.x_opt.sign() * x
    funnels = torch.minimum(squared_norm(mirrored - mu_0), dim + s * squared_norm(mirrored - mu_1))
    return funnels + _ripples(conditioned(100, (mirrored - mu_0) @ p.Q) @ p.R) + 1e4 * penalty(x)


FUNCTIONS: dict[int, Callable[[Tensor, Instances], Tensor]] = {
    1: sphere,
    2: separable_ellipsoid,
    3: separable_rastrigin,
    4: bueche_rastrigin,
    5: linear_slope,
    6: attractive_sector,
    7: step_ellipsoid,
    8: rosenbrock,
    9: rotated_rosenbrock,
    10: ellipsoid,
    11: discus,
    12: bent_cigar,
    13: sharp_ridge,
    14: different_powers,
    15: rastrigin,
    16: weierstrass,
    17: schaffers,
    18: ill_conditioned_schaffers,
    19: griewank_rosenbrock,
    20: schwefel,
    21: gallagher,
    22: gallagher,
    23: katsuura,
    24: lunacek,
}
