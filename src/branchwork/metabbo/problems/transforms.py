"""The building blocks of the BBOB functions, under the names that their definition gives them."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from branchwork.metabbo.compiled import compiled
from branchwork.metabbo.outcomes import Floats

_TEETH = 32


@cache
def _ramp(dim: int, device: torch.device) -> Tensor:
    return torch.linspace(0, 1, dim, dtype=torch.float64, device=device)


@cache
def _powers(base: float, dim: int, device: torch.device) -> Tensor:
    return torch.pow(base, _ramp(dim, device))


def ramp(x: Tensor) -> Tensor:
    """From 0 at the first variable to 1 at the last."""
    return _ramp(x.shape[-1], x.device)


def powers(base: float, x: Tensor) -> Tensor:
    """From 1 at the first variable to `base` at the last."""
    return _powers(base, x.shape[-1], x.device)


def conditioned(alpha: float, x: Tensor) -> Tensor:
    """Λ^α x."""
    return x * powers(alpha**0.5, x)


def oscillated(x: Tensor) -> Tensor:
    """T_osz. Its frequencies are 10 and 7.9 above zero and 5.5 and 3.1 below."""
    sign, log = x.sign(), x.abs().clamp_(min=1e-300).log_()
    signed_log = sign * log
    waves = (7.75 * log).add_(signed_log, alpha=2.25).sin_()
    waves += (5.5 * log).add_(signed_log, alpha=2.4).sin_()
    return waves.mul_(0.049).exp_().mul_(x)


def asymmetric(beta: float, x: Tensor) -> Tensor:
    """T_asy^β."""
    positive = x.clamp(min=1e-300)
    return positive.sqrt().mul_(beta * ramp(x)).mul_(positive.log()).exp_().mul_(x)


def sawteeth(x: Tensor) -> Tensor:
    """Katsuura's sum over j from 1 to 32 of |2^j x − round(2^j x)| / 2^j."""
    teeth = x.new_zeros(x.shape)
    if x.is_cpu and not x.requires_grad:
        _add_sawteeth(x.reshape(-1).numpy(), teeth.view(-1).numpy())
        return teeth
    for j in range(1, _TEETH + 1):
        teeth += (x * 2**j - (x * 2**j).round()).abs() * 0.5**j
    return teeth


@compiled
def _add_sawteeth(x: Floats, teeth: Floats) -> None:
    for j in range(1, _TEETH + 1):
        scale, weight = 2.0**j, 0.5**j
        for i in range(len(x)):
            teeth[i] += abs(x[i] * scale - np.rint(x[i] * scale)) * weight


def squared_norm(x: Tensor) -> Tensor:
    return (x * x).sum(-1)


def penalty(x: Tensor, bound: float = 5) -> Tensor:
    """f_pen: zero inside the bounds."""
    return squared_norm(x.abs().sub_(bound).relu_())
