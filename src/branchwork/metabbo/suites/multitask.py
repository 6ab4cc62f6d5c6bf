"""Tasks that are solved together: CEC 2017's nine pairs (1 to 9) and WCCI 2020's sets of 50 (10 to 19).

Da et al. (2017), "Evolutionary multitasking for single-objective continuous optimization: benchmark
problems, performance metric, and baseline results". The published shifts and rotations have no licence, so
each instance draws its own. A pair keeps its published overlap: its two optima coincide in the unit cube
(1 to 3), coincide in half of the variables (4 to 6), or lie apart (7 to 9).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from branchwork.metabbo.problems.instances import Array, orthonormal
from branchwork.metabbo.suites import classic
from branchwork.metabbo.suites.formula import Formula, as_rows
from branchwork.runtime.seeds import derive_seed

_TASKS_IN_A_SET = 50

# By name: the function, its upper bound, and the value of every variable at its optimum.
_BASES: dict[str, tuple[Callable[[Tensor], Tensor], float, float]] = {
    "sphere": (classic.sphere, 100, 0),
    "rosenbrock": (classic.rosenbrock, 50, 1),
    "ackley": (classic.ackley, 50, 0),
    "rastrigin": (classic.rastrigin, 50, 0),
    "griewank": (classic.griewank, 100, 0),
    "weierstrass": (classic.weierstrass, 0.5, 0),
    "schwefel": (classic.schwefel, 500, 420.968746359982),
}
_PAIRS = (
    "griewank rastrigin",
    "ackley rastrigin",
    "ackley schwefel",
    "rastrigin sphere",
    "ackley rosenbrock",
    "ackley weierstrass",
    "rosenbrock rastrigin",
    "griewank weierstrass",
    "rastrigin schwefel",
)
_SETS = (
    "sphere",
    "rosenbrock",
    "rastrigin",
    "sphere rosenbrock ackley",
    "rastrigin griewank weierstrass",
    "rosenbrock griewank schwefel",
    "ackley rastrigin weierstrass",
    "rosenbrock ackley rastrigin griewank weierstrass",
    "rosenbrock ackley rastrigin griewank weierstrass schwefel",
    "ackley rastrigin griewank weierstrass schwefel",
)


@dataclass(frozen=True, eq=False)
class RotatedFunction(Formula):
    """`base(rotation @ (x - shift))`. A task with fewer variables than its set ignores the last ones."""

    base: str
    rotation: Array
    shift: Array


@dataclass(frozen=True, eq=False)
class MultitaskProblem:
    """Its points lie in the unit cube, which each task stretches to its own bounds."""

    tasks: tuple[RotatedFunction, ...]
    optimum: None = None

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [(0.0, 1.0)] * len(self.tasks[0].bounds)

    def __call__(self, x: Tensor, /) -> Tensor:
        """Every task's value, `(..., tasks)`."""
        centred = 2 * as_rows(x, len(self.bounds)) - 1
        values = torch.stack([task(task.bounds[0][1] * centred) for task in self.tasks], 1)
        return values.reshape(*x.shape[:-1], len(self.tasks))


def multitask_problem(function: int, instance: int, dim: int) -> MultitaskProblem:
    """The pair or set of that number, with the shifts and rotations of that instance."""
    rng = np.random.default_rng(derive_seed(0, "multitask", function, instance, dim))
    if function > len(_PAIRS):
        names = _SETS[function - len(_PAIRS) - 1].split()
        optima = rng.uniform(-0.4, 0.4, (_TASKS_IN_A_SET, dim))
        return MultitaskProblem(
            tuple(_task(names[n % len(names)], optimum, dim, rng) for n, optimum in enumerate(optima))
        )
    first, second = _PAIRS[function - 1].split()
    optima = rng.uniform(-0.4, 0.4, (2, dim))
    if second == "schwefel":
        optima[1] = _BASES[second][2] / _BASES[second][1]
    used = max(1, dim // 2) if function == 6 else dim
    shared = (dim, dim // 2, 0)[(function - 1) // 3]
    optima[0, :shared] = optima[1, :shared]
    return MultitaskProblem((_task(first, optima[0], dim, rng), _task(second, optima[1, :used], dim, rng)))


def _task(name: str, optimum: Array, dim: int, rng: np.random.Generator) -> RotatedFunction:
    """`optimum` is in shares of the upper bound."""
    base, bound, lowest_at = _BASES[name]
    used = len(optimum)
    if name == "schwefel":  # moved or turned, it would have lower values elsewhere within the bounds
        rotation, shift = np.eye(used), np.zeros(used)
    else:
        rotation = orthonormal(rng.normal(size=(used, used)))
        shift = bound * optimum - rotation.T @ np.full(used, lowest_at)
    lowest = float(base(torch.full((used,), lowest_at, dtype=torch.float64)))
    values = partial(_moved, base, torch.tensor(rotation.T), torch.tensor(shift))
    return RotatedFunction(values, [(-bound, bound)] * dim, lowest, name, rotation, shift)


def _moved(base: Callable[[Tensor], Tensor], matrix: Tensor, shift: Tensor, x: Tensor) -> Tensor:
    return base((x[:, : len(shift)] - shift.to(x)) @ matrix.to(x))
