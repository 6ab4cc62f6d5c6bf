"""Many runs of one optimizer, advanced in step. This is the only place that spends budget."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from branchwork.errors import UserError
from branchwork.metabbo.optimizers.protocol import Arena, Optimizer
from branchwork.metabbo.outcomes import Outcomes
from branchwork.metabbo.problems.batch import WORST, ProblemBatch
from branchwork.metabbo.problems.protocol import Problem
from branchwork.metabbo.targets import TARGETS, milestones

_HELD_EVALUATIONS = 2048


class Runs:
    def __init__(self, optimizer: Optimizer[Any], problems: ProblemBatch, budget: int, seed: int) -> None:
        if budget < 1 or budget % 1:
            raise UserError(f"the budget should be a whole number of at least 1, not {budget}")
        generator = torch.Generator(problems.device).manual_seed(seed)
        self.optimizer, self.problems = optimizer, problems
        self.arena = Arena(problems.runs, problems.dim, int(budget), generator)
        self.state = optimizer.start(self.arena)
        self.evaluations = 0

    @property
    def done(self) -> bool:
        return self.evaluations == self.arena.budget

    def advance(self) -> tuple[Tensor, Tensor]:
        """One ask and tell. Points beyond the budget are not evaluated, and are told the worst value."""
        points = self.optimizer.ask(self.state)
        if points.ndim != 3 or points.shape[::2] != (self.arena.runs, self.arena.dim) or not points.numel():
            wanted = f"({self.arena.runs}, n, {self.arena.dim})"
            raise UserError(f"ask() should return points of shape {wanted}, not {tuple(points.shape)}")
        affordable = points[:, : self.arena.budget - self.evaluations]
        values = self.problems(affordable)
        self.evaluations += values.shape[1]
        unpaid = points.shape[1] - values.shape[1]
        told = torch.nn.functional.pad(values, (0, unpaid), value=WORST) if unpaid else values
        affordable, values = affordable.clone(), values.clone()  # the optimizer may keep and change its own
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
    optimizer: Optimizer[Any], problems: Sequence[Problem], budget: int, seed: int = 0, device: str = "cpu"
) -> Outcomes:
    """One run on each problem, all in one batch; repeat a problem for more runs.

    Where a problem's optimum is unknown, its errors are the values themselves.
    """
    runs = Runs(optimizer, ProblemBatch(problems, torch.device(device)), budget, seed)
    progress = _Progress(runs.arena.tensor([problem.optimum or 0 for problem in problems]), budget)
    while not runs.done:
        held, limit = [], min(budget, runs.evaluations + _HELD_EVALUATIONS)
        while runs.evaluations < limit:
            held.append(runs.advance()[1])
        progress.add(torch.cat(held, 1))
    return progress.outcomes()
