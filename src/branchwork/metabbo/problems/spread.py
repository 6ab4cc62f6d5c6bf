"""Where a batch's points are evaluated: here, or for a slow objective in subprocesses or on Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from branchwork.errors import UserError, suggestion
from branchwork.metabbo.outcomes import Floats
from branchwork.metabbo.problems.batch import Combine, in_process
from branchwork.metabbo.problems.protocol import Objective, Problem
from branchwork.runtime.cluster import ray_session
from branchwork.runtime.machine import available_cpus
from branchwork.runtime.tensors import one_thread

VectorMode = Literal["tensor", "subproc", "ray"]

_Scatter = Callable[[Sequence[Floats]], Sequence[Floats]]
_held: list[Sequence[Problem]] = []  # in a subprocess: the problems that it was started with


@contextmanager
def combiner(mode: VectorMode, workers: int | None = None) -> Iterator[Combine]:
    """Workers receive the problems once, then a share of every run's points. They end with the context."""
    if mode not in get_args(VectorMode):
        raise UserError(f"unknown mode {mode!r}; {suggestion(mode, get_args(VectorMode))}")
    if workers is not None and workers < 1:
        raise UserError(f"workers should be at least 1, not {workers}")
    count = workers or available_cpus()
    with ExitStack() as stack:

        def spread(problems: Sequence[Problem], device: torch.device) -> Objective:
            start = _subprocesses if mode == "subproc" else _ray_tasks
            return partial(_evaluate_shares, stack.enter_context(start(problems, count)), count)

        yield in_process if mode == "tensor" else spread


def _evaluate_shares(scatter: _Scatter, workers: int, x: Tensor) -> Tensor:
    shares = np.array_split(x.cpu().numpy(), min(workers, x.shape[1]), axis=1)
    return torch.as_tensor(np.concatenate(scatter(shares), axis=1), device=x.device)


def _evaluate(problems: Sequence[Problem], share: Floats) -> Floats:
    with one_thread():
        return in_process(problems, torch.device("cpu"))(torch.tensor(share)).numpy()


def _hold(problems: Sequence[Problem]) -> None:
    _held.append(problems)


def _evaluate_held(share: Floats) -> Floats:
    return _evaluate(_held[0], share)


@contextmanager
def _subprocesses(problems: Sequence[Problem], workers: int) -> Iterator[_Scatter]:
    # Unlike the standard pool, loky's takes closures and needs no `__main__` guard in the user's script.
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(workers, initializer=_hold, initargs=(problems,)) as pool:
        yield lambda shares: list(pool.map(_evaluate_held, shares))


@contextmanager
def _ray_tasks(problems: Sequence[Problem], workers: int) -> Iterator[_Scatter]:
    with ray_session(cpus=workers):
        import ray

        task: Any = ray.remote(_evaluate)
        stored = ray.put(problems)
        yield lambda shares: ray.get([task.remote(stored, share) for share in shares])
