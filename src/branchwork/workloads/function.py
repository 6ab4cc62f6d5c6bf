"""The workload of `api.optimize`: a Python function, called each time in a new process."""

import hashlib
import inspect
from collections.abc import Callable
from functools import update_wrapper
from pathlib import Path
from typing import Any

from branchwork.config.campaign import Campaign
from branchwork.errors import UserError
from branchwork.workloads.plan import Plan
from branchwork.workloads.protocol import TrainRequest

Objective = Callable[..., Any]


class Function:
    """The function itself is never stored, so one that is built from a campaign's keys has none."""

    def __init__(self, objective: Objective | None = None, /) -> None:
        self._objective = objective

    def make_plan(self, campaign: Campaign, folder: Path) -> Plan:
        if (objective := self._objective) is None:
            raise UserError("this campaign's function is not stored, so only `api.optimize` can run it")
        call = update_wrapper(_caller(objective), objective, assigned=(), updated=())
        return Plan(stages=("train",), inherits=False, function=call, code_hash=_code_hash(objective))


def _caller(objective: Objective) -> Callable[[TrainRequest], Any]:
    """A second argument gets the trial. One with a default is the function's own, unless it is `trial`."""
    others = list(inspect.signature(objective).parameters.values())[1:]
    if any(each.name == "trial" and each.kind != each.POSITIONAL_ONLY for each in others):
        return lambda trial: objective(dict(trial.params), trial=trial)
    if others and others[0].default is others[0].empty and others[0].kind <= others[0].POSITIONAL_OR_KEYWORD:
        return lambda trial: objective(dict(trial.params), trial)
    return lambda trial: objective(dict(trial.params))


def _code_hash(objective: Any) -> str:
    """Of the function's own source, or of its bytecode where Python has kept no source."""
    function = inspect.unwrap(getattr(objective, "func", objective))
    function = function if inspect.isroutine(function) else type(function).__call__
    try:
        source = inspect.getsource(function).encode()
    except (OSError, TypeError):
        source = getattr(getattr(function, "__code__", None), "co_code", b"")
    return hashlib.sha256(source).hexdigest()[:12]
