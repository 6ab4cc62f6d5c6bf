"""The operators of real-coded genetic algorithms, in the unit cube.

Deb and Agrawal (1995), "Simulated binary crossover for continuous search space"; Deb and Goyal (1996), "A
combined genetic adaptive search (GeneAS) for engineering design".
"""

import torch
from torch import Tensor

from branchwork.metabbo.optimizers.protocol import Arena


def crossed(arena: Arena, first: Tensor, second: Tensor, eta: float, rate: float | Tensor = 0.5) -> Tensor:
    """One child of each pair by bounded simulated binary crossover.

    Each variable is crossed with probability `rate`, and otherwise comes from the first parent.
    """
    places = (arena.uniform(*first.shape) < rate).flatten().nonzero().flatten()
    a, b = first.take(places), second.take(places)
    u, side = arena.uniform(2, len(places))
    upper = side.round_()  # 1 for the child above the parents' middle, 0 for the one below
    middle, half = (a + b) / 2, (a - b).abs_().div_(2).clamp_(min=1e-300)
    u *= 2 - _power(half / (upper - middle).abs_().clamp_(min=1e-300), eta + 1)
    beta = _power(torch.where(u <= 1, u, 1 / (2 - u)), 1 / (eta + 1))
    children = middle.addcmul_(beta * half, 2 * upper - 1).clamp_(0, 1)
    return first.clone(memory_format=torch.contiguous_format).put_(places, children)


def mutated(arena: Arena, x: Tensor, eta: float, rate: float | Tensor | None = None) -> Tensor:
    """Bounded polynomial mutation of each variable with probability `rate`: by default one a point."""
    rate = min(0.5, 1 / arena.dim) if rate is None else rate
    places = (arena.uniform(*x.shape) < rate).flatten().nonzero().flatten()
    old, (u, side) = x.take(places), arena.uniform(2, len(places))
    upper = side.round_()
    step = 1 - _power(u + (1 - u) * _power(1 - (upper - old).abs_(), eta + 1), 1 / (eta + 1))
    new = old.addcmul_(step, 2 * upper - 1).clamp_(0, 1)
    return x.clone(memory_format=torch.contiguous_format).put_(places, new)


def _power(base: Tensor, exponent: float) -> Tensor:
    """Several times faster than torch's `pow`."""
    return base.clamp(min=1e-12).log_().mul_(exponent).exp_()
