"""Muon (Jordan et al., 2024) for the matrices inside a model, with AdamW for its other weights.

torch's own Muon orthogonalises in bfloat16, one matrix at a time, which is very slow on most CPUs.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


class Muon(torch.optim.AdamW):
    """Updates are scaled to the size of AdamW's (Liu et al., 2025), so that one learning rate serves both."""

    def __init__(self, weights: Iterable[Tensor], matrices: Iterable[Tensor], **settings: Any) -> None:
        super().__init__(weights, **settings)
        self._by_shape = defaultdict(list)
        for matrix in matrices:
            self._by_shape[matrix.shape].append(matrix)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for shape, matrices in self._by_shape.items():
            if not (matrices := [matrix for matrix in matrices if matrix.grad is not None]):
                continue
            rate = self.param_groups[0]["lr"] * 0.2 * max(shape) ** 0.5
            directions = _orthogonalise(torch.stack([self._take_gradient(matrix) for matrix in matrices]))
            for matrix, direction in zip(matrices, directions, strict=True):
                matrix.sub_(direction, alpha=rate)
        return super().step(closure)

    def _take_gradient(self, matrix: Tensor) -> Tensor:
        """Return the gradient with Nesterov's momentum, and clear it so that AdamW skips this matrix."""
        gradient, matrix.grad = matrix.grad, None
        assert gradient is not None
        momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
        return gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)


def _orthogonalise(x: Tensor) -> Tensor:
    """Bring the singular values of each matrix near 1: [matrix, row, column]."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalise(x.mT).mT
    a, b, c = _NEWTON_SCHULZ
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
