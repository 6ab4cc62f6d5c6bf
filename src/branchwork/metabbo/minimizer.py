"""The best optimizer here, on one function of your own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from branchwork.errors import UserError
from branchwork.metabbo.contenders import Contender
from branchwork.metabbo.optimizers.protocol import Arena, Optimizer
from branchwork.metabbo.outcomes import Floats
from branchwork.metabbo.problems.batch import WORST, ProblemBatch
from branchwork.metabbo.problems.custom import from_function
from branchwork.metabbo.problems.spread import VectorMode, combiner
from branchwork.metabbo.runs import Runs
from branchwork.runtime.tensors import one_thread

_PILOTS_LEAST_BUDGET = 1000  # a variable; well below it, bipop does better on the validation problems


@dataclass(frozen=True)
class Minimum:
    x: Floats
    value: float
    evaluations: int


@dataclass(frozen=True)
class _OnOneThread:
    """One run is too small to gain from threads, which would only contend with the function's own."""

    optimizer: Optimizer[Any]

    def start(self, arena: Arena) -> Any:
        return self.optimizer.start(arena)

    @one_thread()
    def ask(self, state: Any) -> Tensor:
        return self.optimizer.ask(state)

    @one_thread()
    def tell(self, state: Any, points: Tensor, values: Tensor) -> None:
        self.optimizer.tell(state, points, values)


def minimize(
    f: Callable[[Any], Any],
    bounds: Iterable[Iterable[float]],
    budget: int,
    *,
    optimizer: str | None = None,
    seed: int = 0,
    batched: bool = False,
    mode: VectorMode = "tensor",
    workers: int | None = None,
) -> Minimum:
    """The best of `budget` points, all within `bounds`: one (low, high) pair for each variable.

    `f` takes a NumPy point and returns a number; with `batched`, a tensor `(n, dim)` and n numbers.
    NaN and infinity rank last. For a slow `f`, modes `subproc` and `ray` spread points over `workers`.
    The default optimizer is `pilot`, or `bipop` for fewer than 1,000 evaluations a variable.
    """
    problem = from_function(f, bounds, batched=batched)
    if optimizer is None:
        optimizer = "pilot" if budget >= _PILOTS_LEAST_BUDGET * len(problem.bounds) else "bipop"
    built = _OnOneThread(Contender.named(optimizer).build())
    best, lowest = None, WORST
    with combiner(mode, workers) as combine:
        batch = ProblemBatch([problem], torch.device("cpu"), combine)
        runs = Runs(built, batch, budget, seed)
        while not runs.done:
            points, values = runs.advance()
            if (value := float(values.min())) < lowest:
                best, lowest = batch.place(points)[0, values.argmin()], value
    if best is None:
        raise UserError(f"the function was not finite at any of the {budget} points tried")
    return Minimum(best.numpy(), lowest, runs.evaluations)
