"""COCO's 30 noisy functions: eight of BBOB's, each under three kinds of noise.

Hansen, Finck, Ros and Auger (2009), "Real-parameter black-box optimization benchmarking 2009: noisy
functions definitions".
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from branchwork.metabbo.problems import functions
from branchwork.metabbo.problems.bbob import stack_instances
from branchwork.metabbo.problems.functions import Instances
from branchwork.metabbo.problems.instances import optimal_value
from branchwork.metabbo.problems.key import ProblemKey
from branchwork.metabbo.problems.transforms import oscillated, penalty, powers
from branchwork.metabbo.suites.formula import Formula
from branchwork.runtime.seeds import derive_seed

_OFFSET = 1.01e-8  # keeps noise alone from reaching the last target


def _ellipsoid(x: Tensor, p: Instances) -> Tensor:
    return oscillated((x - p.x_opt) @ p.R).square_() @ powers(1e4, x)


def _griewank_rosenbrock(x: Tensor, p: Instances) -> Tensor:
    return functions.griewank_rosenbrock(x, p) / 10


# For each three noisy functions: the BBOB function whose instances they share, their formula, and the
# weight of that formula's own boundary penalty, which the noisy suite replaces.
_BASES: list[tuple[int, Callable[[Tensor, Instances], Tensor], float]] = [
    (1, functions.sphere, 0),
    (8, functions.rosenbrock, 0),
    (1, functions.sphere, 0),
    (8, functions.rosenbrock, 0),
    (7, functions.step_ellipsoid, 1),
    (10, _ellipsoid, 0),
    (14, functions.different_powers, 0),
    (17, functions.schaffers, 10),
    (19, _griewank_rosenbrock, 0),
    (21, functions.gallagher, 1),
]


@dataclass(frozen=True, eq=False)
class NoisyProblem:
    """A call returns noisy values, from a stream of this problem's own. Runs use their own seed instead."""

    noise_free: Formula
    function: int
    seed: int
    _generators: dict[torch.device, torch.Generator] = field(default_factory=dict, repr=False)

    @property
    def bounds(self) -> Sequence[tuple[float, float]]:
        return self.noise_free.bounds

    @property
    def optimum(self) -> float:
        return self.noise_free.optimum or 0.0

    def __call__(self, x: Tensor, /) -> Tensor:
        if x.device not in self._generators:
            self._generators[x.device] = torch.Generator(x.device).manual_seed(self.seed)
        return self.add_noise(self.noise_free(x), self._generators[x.device]) + 100 * penalty(x)

    def add_noise(self, values: Tensor, generator: torch.Generator) -> Tensor:
        """What an optimizer is told, given the noise-free values."""
        errors = (values - self.optimum).clamp_(min=0)
        severe = self.function > 106
        strength = 1.0 if severe else 0.01
        draw = partial(
            torch.rand, errors.shape, generator=generator, device=errors.device, dtype=errors.dtype
        )
        match (self.function - 101) % 3:
            case 0:  # Gaussian
                errors = errors * torch.empty_like(errors).normal_(0, strength, generator=generator).exp_()
            case 1:  # uniform
                alpha = strength * (0.49 + 1 / len(self.bounds))
                errors = (
                    errors * draw() ** strength * ((1e9 / (errors + 1e-99)) ** (alpha * draw())).clamp_(1)
                )
            case _:  # Cauchy, on a share of the evaluations
                outliers = (draw() < (0.2 if severe else 0.05)) * torch.tan(math.pi * (draw() - 0.5))
                errors = errors + strength * (1000 + outliers).relu_()
        return errors + _OFFSET + self.optimum


def noisy_problem(function: int, instance: int, dim: int) -> NoisyProblem:
    """COCO's problem of that number, from 101 to 130."""
    base, formula, own_penalty = _BASES[(function - 101) // 3]
    instances = stack_instances([ProblemKey(base, instance, dim)], torch.device("cpu"))
    optimum = optimal_value(base, instance)
    values = partial(_noise_free, formula, instances, own_penalty, optimum)
    seed = derive_seed(0, "noise", function, instance, dim)
    return NoisyProblem(Formula(values, [(-5.0, 5.0)] * dim, optimum), function, seed)


def _noise_free(
    formula: Callable[[Tensor, Instances], Tensor],
    p: Instances,
    own_penalty: float,
    optimum: float,
    x: Tensor,
) -> Tensor:
    here = Instances(**{name: part.to(x.device) for name, part in vars(p).items() if part is not None})
    errors = formula(x[None], here)[0]
    return (errors - own_penalty * penalty(x) if own_penalty else errors) + optimum
