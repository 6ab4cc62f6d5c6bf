"""More training problems from few functions: each is turned, stretched and bent around its optimum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from branchwork.metabbo.problems.instances import Array, draw, orthonormal
from branchwork.metabbo.problems.key import ProblemKey
from branchwork.runtime.seeds import derive_seed

_TURNED_SHARE = 0.7
_BENT_SHARE = 0.5


@dataclass(frozen=True)
class Distorted:
    """Errors of a batch of problems, each under its variant's distortion. The optimum stays where it was."""

    errors: Callable[[Tensor], Tensor]
    x_opt: Tensor  # (problems, 1, dim)
    matrix: Tensor  # (problems, dim, dim)
    bend: Tensor  # (problems, 1, dim)
    power: Tensor  # (problems, 1)

    def __call__(self, x: Tensor) -> Tensor:
        offset = (x - self.x_opt) @ self.matrix
        moved = offset.addcmul(self.bend, offset.roll(1, -1).square_()).add_(self.x_opt)
        return self.errors(moved).relu_().pow_(self.power)


def distort(
    errors: Callable[[Tensor], Tensor], keys: Sequence[ProblemKey], device: torch.device
) -> Distorted:
    columns = zip(*map(_distortion, keys), strict=True)
    return Distorted(errors, *(torch.as_tensor(np.stack(column), device=device) for column in columns))


def _distortion(key: ProblemKey) -> tuple[Array, Array, Array, Array]:
    dim = key.dim
    x_opt = draw(key.function, key.instance, dim)["x_opt"][None]
    matrix, bend, power = np.eye(dim), np.zeros((1, dim)), np.ones(1)
    if key.variant:
        rng = np.random.default_rng(derive_seed(key.variant, "variant", key.function, key.instance, dim))
        zoom, stretch = rng.uniform(-0.4, 0.2), rng.uniform(0, 1)
        matrix = np.diag(10 ** (zoom + stretch * rng.uniform(-1, 1, dim)))
        power = 2 ** rng.uniform(-0.8, 0.3, 1)
        if rng.random() < _TURNED_SHARE:
            first, second = (orthonormal(rng.normal(size=(dim, dim))) for _ in range(2))
            matrix = first @ matrix @ second
            if rng.random() < _BENT_SHARE:
                # None on the first variable, so that the map is one-to-one.
                bend[0, 1:] = 10 ** rng.uniform(-1.3, 0.3) * rng.uniform(-1, 1, dim - 1)
    return x_opt, matrix, bend, power
