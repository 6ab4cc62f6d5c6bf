"""Textbook functions that the niching and multitask suites are built from. They map `(n, dim)` to `(n,)`."""

import math

import torch
from torch import Tensor

_WEIERSTRASS_TERMS = 21


def sphere(z: Tensor) -> Tensor:
    return (z * z).sum(-1)


def rastrigin(z: Tensor) -> Tensor:
    return (z * z - 10 * (math.tau * z).cos_() + 10).sum(-1)


def griewank(z: Tensor) -> Tensor:
    roots = torch.arange(1, z.shape[-1] + 1, dtype=z.dtype, device=z.device).sqrt_()
    return 1 + sphere(z) / 4000 - (z / roots).cos_().prod(-1)


def ackley(z: Tensor) -> Tensor:
    funnel = (-0.2 * (z * z).mean(-1).sqrt_()).exp_()
    return 20 - 20 * funnel + math.e - (math.tau * z).cos_().mean(-1).exp_()


def rosenbrock(z: Tensor) -> Tensor:
    """Lowest at (1, ..., 1)."""
    head, tail = z[..., :-1], z[..., 1:]
    return (100 * (tail - head * head).square_() + (head - 1).square_()).sum(-1)


def schwefel(z: Tensor) -> Tensor:
    """Within ±500, lowest at (420.9687, ..., 420.9687)."""
    return 418.9829 * z.shape[-1] - (z * z.abs().sqrt_().sin_()).sum(-1)


def weierstrass(z: Tensor) -> Tensor:
    # Whole turns are dropped as the frequency triples, since the cosine of a huge angle is slow.
    turns, waves = z + 0.5, torch.zeros_like(z)
    for k in range(_WEIERSTRASS_TERMS):
        waves.add_((math.tau * turns.frac_()).cos_().add_(1), alpha=0.5**k)
        turns.mul_(3)
    return waves.sum(-1)


def griewank_rosenbrock(z: Tensor) -> Tensor:
    """Griewank's function of Rosenbrock's, on each variable and the next, in a ring."""
    first = z + 1
    s = 100 * (first * first - first.roll(-1, -1)).square_() + z * z
    return (1 + s * s / 4000 - s.cos()).sum(-1)
