"""A problem for each run, behind one objective on the unit cube."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from branchwork.errors import UserError
from branchwork.metabbo.problems.bbob import Bbob, batched_objective
from branchwork.metabbo.problems.protocol import Objective, Problem

WORST = 1e300
"""Stands for NaN and the infinities: it ranks last, and differences from it stay finite."""

Combine = Callable[[Sequence[Problem], torch.device], Objective]


def in_process(problems: Sequence[Problem], device: torch.device) -> Objective:
    """One call for all the runs of a BBOB function, or of one problem that is not from the suite."""
    if all(problem is problems[0] for problem in problems):
        return problems[0]
    keys = [problem.key for problem in problems if isinstance(problem, Bbob)]
    if len(keys) == len(problems):
        return batched_objective(keys, device)
    groups = _rows_by_problem(problems, device)
    return partial(_in_turn, groups, torch.cat([rows for _, rows in groups]).argsort())


def _rows_by_problem(problems: Sequence[Problem], device: torch.device) -> list[tuple[Any, Tensor]]:
    rows: dict[int, list[int]] = {}
    for row, problem in enumerate(problems):
        rows.setdefault(id(problem), []).append(row)
    return [(problems[shared[0]], torch.tensor(shared, device=device)) for shared in rows.values()]


def _in_turn(groups: Sequence[tuple[Problem, Tensor]], inverse: Tensor, x: Tensor) -> Tensor:
    return torch.cat([problem(x.index_select(0, rows)).to(x) for problem, rows in groups])[inverse]


def tasks_of(problem: Problem) -> Sequence[Problem]:
    """A multitask problem's tasks; any other problem is its own one task."""
    return getattr(problem, "tasks", (problem,))


def shape_of(problem: Problem) -> tuple[int, int, int]:
    """The numbers of variables, objectives and tasks. Problems can share a batch only if these are equal."""
    return len(problem.bounds), getattr(problem, "objectives", 1), len(tasks_of(problem))


class ProblemBatch:
    """Has a row for each problem, or for each task of a multitask problem."""

    def __init__(self, problems: Sequence[Problem], device: torch.device, combine: Combine = in_process):
        dims = sorted({len(problem.bounds) for problem in problems})
        if len(dims) != 1:
            raise UserError(
                f"a batch needs one or more problems of one dimension; their dimensions are {dims}"
            )
        if len(shapes := {shape_of(problem) for problem in problems}) != 1:
            raise UserError("the problems of a batch need equal numbers of objectives, and of tasks")
        self.dim, self.objectives, self.tasks = shapes.pop()
        problems = [task for problem in problems for task in tasks_of(problem)]
        self.runs, self.device = len(problems), device
        bounds = torch.tensor([list(p.bounds) for p in problems], dtype=torch.float64, device=device)
        self._low, self._high = (side.contiguous() for side in bounds[:, None].unbind(-1))
        self._objective = combine([getattr(problem, "noise_free", problem) for problem in problems], device)
        self._noisy = [
            group for group in _rows_by_problem(problems, device) if hasattr(group[0], "add_noise")
        ]

    def place(self, points: Tensor) -> Tensor:
        """From the unit cube into each run's bounds, and never outside them."""
        return torch.lerp(self._low, self._high, points).clamp_(self._low, self._high)

    def __call__(self, points: Tensor) -> Tensor:
        """The noise-free values."""
        return _ranked_last(self._objective(self.place(points)))

    def observed(self, values: Tensor, generator: torch.Generator) -> Tensor:
        """A copy of the values, with the noise of those problems that have any."""
        told = values.clone()
        for problem, rows in self._noisy:
            told[rows] = _ranked_last(problem.add_noise(values[rows], generator))
        return told


def _ranked_last(values: Tensor) -> Tensor:
    return values.nan_to_num(WORST, WORST, WORST).clamp_(max=WORST)
