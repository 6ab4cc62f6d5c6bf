"""Many runs of one optimizer, advanced in step. This is the only place that spends budget."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from branchwork.errors import UserError
from branchwork.metabbo.measures.choice import measure_for
from branchwork.metabbo.measures.protocol import Measure, MeasureFactory
from branchwork.metabbo.optimizers.protocol import Arena, Optimizer
from branchwork.metabbo.outcomes import Outcomes, OwnMeasure
from branchwork.metabbo.problems.batch import WORST, ProblemBatch
from branchwork.metabbo.problems.protocol import Problem
from branchwork.metabbo.targets import TARGETS, milestones

_HELD_EVALUATIONS = 2048
_HELD_POINTS = 512
_LARGE_BLOCK = 30 * 2**20


class Runs:
    def __init__(self, optimizer: Optimizer[Any], problems: ProblemBatch, budget: int, seed: int) -> None:
        if budget < 1 or budget % 1:
            raise UserError(f"the budget should be a whole number of at least 1, not {budget}")
        if problems.objectives > 1 and not getattr(optimizer, "multi_objective", False):
            raise UserError(
                f"these problems have {problems.objectives} objectives, but the optimizer handles only one; "
                "use nsga2, moead or madac, or a class with multi_objective = True"
            )
        # Once it has freed a block this large, glibc keeps smaller ones instead of unmapping each. Without
        # that, page faults can double the cost of a generation.
        np.empty(_LARGE_BLOCK, np.uint8)
        generator = torch.Generator(problems.device).manual_seed(seed)
        self.optimizer, self.problems = optimizer, problems
        self.arena = Arena(
            problems.runs, problems.dim, int(budget), generator, problems.objectives, problems.tasks
        )
        self.state = optimizer.start(self.arena)
        self.evaluations = 0

    @property
    def done(self) -> bool:
        return self.evaluations == self.arena.budget

    def advance(self) -> tuple[Tensor, Tensor]:
        """One ask and tell. Returns the points that were evaluated, and their noise-free values.

        Points beyond the budget are not evaluated, and are told the worst value.
        """
        points = self.optimizer.ask(self.state)
        if points.ndim != 3 or points.shape[::2] != (self.arena.runs, self.arena.dim) or not points.numel():
            wanted = f"({self.arena.runs}, n, {self.arena.dim})"
            raise UserError(f"ask() should return points of shape {wanted}, not {tuple(points.shape)}")
        affordable = points[:, : self.arena.budget - self.evaluations]
        values = self.problems(affordable)
        self.evaluations += values.shape[1]
        told = self.problems.observed(values, self.arena.generator)
        if unpaid := points.shape[1] - values.shape[1]:
            told = torch.cat([told, told.new_full((len(told), unpaid, *told.shape[2:]), WORST)], 1)
        affordable = affordable.clone()  # the optimizer may keep and change its own
        self.optimizer.tell(self.state, points, told)
        return affordable, values


class _Progress:
    """Boils values down to hitting times and milestones, in memory that does not grow with the budget."""

    def __init__(self, optima: Tensor, budget: int) -> None:
        self._optima, self._seen = optima[:, None], 0
        self._milestones = torch.tensor(milestones(budget), device=optima.device)
        self._targets = optima.new_tensor(TARGETS).repeat(len(optima), 1)
        self._best = torch.full_like(self._optima, math.inf)
        self._misses = torch.zeros_like(self._targets, dtype=torch.long)
        self._curve: list[Tensor] = []

    def add(self, values: Tensor) -> None:
        errors = (values - self._optima).masked_fill_(values == WORST, math.inf)
        best = errors.cummin(1).values.clamp_(max=self._best)
        self._misses += torch.searchsorted(-best, -self._targets)
        columns = self._milestones - self._seen - 1
        self._curve.append(best[:, columns[(columns >= 0) & (columns < best.shape[1])]])
        self._best, self._seen = best[:, -1:], self._seen + best.shape[1]

    def outcomes(self) -> Outcomes:
        hits = (self._misses + 1).masked_fill_(self._misses == self._seen, 0)
        return Outcomes(self._seen, torch.cat(self._curve, 1).cpu().numpy(), hits.cpu().numpy())


@torch.inference_mode()
def run(
    optimizer: Optimizer[Any],
    problems: Sequence[Problem],
    budget: int,
    seed: int = 0,
    device: str = "cpu",
    *,
    measure: MeasureFactory = measure_for,
) -> Outcomes:
    """One run on each problem, all in one batch; repeat a problem for more runs.

    Args:
        optimizer: What `optimizer(name)` returns, or your own.
        problems: Of one dimension. Where an optimum is unknown, the errors are the values themselves.
        budget: The evaluations of each run, and on a multitask problem of each task.
        seed: Decides every random number, a noisy problem's too.
        device: Where the tensors live.
        measure: A suite's `measure`. The default goes by the kind of problem.

    Raises:
        UserError: The budget is not a positive whole number, the problems cannot share a batch, or the
            optimizer cannot handle them.
    """
    runs = Runs(optimizer, ProblemBatch(problems, torch.device(device)), budget, seed)
    if (own := measure(problems, device)) is not None:
        return _measured(runs, own)
    progress = _Progress(runs.arena.tensor([problem.optimum or 0 for problem in problems]), budget)
    while not runs.done:
        held, limit = [], min(budget, runs.evaluations + _HELD_EVALUATIONS)
        while runs.evaluations < limit:
            held.append(runs.advance()[1])
        progress.add(torch.cat(held, 1))
    return progress.outcomes()


def _measured(runs: Runs, measure: Measure) -> Outcomes:
    """Hands the measure the points in portions that end at the milestones, and reads it at each."""
    held: list[tuple[Tensor, Tensor]] = []
    errors, scores, seen = [], [], 0
    for milestone in milestones(runs.arena.budget):
        while seen < milestone:
            while runs.evaluations < min(milestone, seen + _HELD_POINTS):
                held.append(runs.advance())
            points, values = (torch.cat(column, 1) for column in zip(*held, strict=True))
            count = min(milestone, runs.evaluations) - seen
            measure.add(runs.problems.place(points[:, :count]), values[:, :count])
            held, seen = [(points[:, count:], values[:, count:])], seen + count
        errors.append(np.array(measure.errors(), float))
        scores.append(np.array(measure.scores(), float))
    own = OwnMeasure(
        measure.score_name,
        measure.error_name,
        np.stack(scores, 1),
        measure.details(),
        tuple(measure.solutions()),
    )
    return Outcomes(seen, np.stack(errors, 1), np.zeros((len(errors[0]), 0), np.int64), own)
