"""A problem for each run, behind one objective on the unit cube."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from branchwork.errors import UserError
from branchwork.metabbo.problems.protocol import Objective, Problem
from branchwork.metabbo.problems.suite import Bbob, batched_objective

WORST = 1e300
"""Stands for NaN and the infinities: it ranks last, and differences from it stay finite."""

Combine = Callable[[Sequence[Problem], torch.device], Objective]


def in_process(problems: Sequence[Problem], device: torch.device) -> Objective:
    """One call for all the runs of a BBOB function, or of one problem that is not from the suite."""
    if all(problem is problems[0] for problem in problems):
        return problems[0]
    items = [problem.item for problem in problems if isinstance(problem, Bbob)]
    if len(items) == len(problems):
        return batched_objective(items, device)
    rows: dict[int, list[int]] = {}
    for row, problem in enumerate(problems):
        rows.setdefault(id(problem), []).append(row)
    return partial(_in_turn, [(problems[shared[0]], shared) for shared in rows.values()])


def _in_turn(groups: Sequence[tuple[Problem, list[int]]], x: Tensor) -> Tensor:
    values = x.new_empty(x.shape[:-1])
    for problem, rows in groups:
        values[rows] = problem(x[rows])
    return values


class ProblemBatch:
    def __init__(self, problems: Sequence[Problem], device: torch.device, combine: Combine = in_process):
        dims = sorted({len(problem.bounds) for problem in problems})
        if len(dims) != 1:
            raise UserError(
                f"a batch needs one or more problems of one dimension; their dimensions are {dims}"
            )
        self.runs, self.dim, self.device = len(problems), dims[0], device
        bounds = torch.tensor([list(p.bounds) for p in problems], dtype=torch.float64, device=device)
        self._low, self._high = (side.contiguous() for side in bounds[:, None].unbind(-1))
        self._objective = combine(problems, device)

    def place(self, points: Tensor) -> Tensor:
        """From the unit cube into each run's bounds, and never outside them."""
        return torch.lerp(self._low, self._high, points).clamp_(self._low, self._high)

    def __call__(self, points: Tensor) -> Tensor:
        return self._objective(self.place(points)).nan_to_num(WORST, WORST, WORST).clamp_(max=WORST)
