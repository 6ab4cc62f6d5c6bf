"""The workload of `api.optimize`: a Python function, called in worker processes that stay alive.

python -m branchwork.workloads.function FOLDER MARK

FOLDER holds the pickled function and a named pipe, on which each line is the path of a request. After each
call the worker prints MARK and one character: 0 if the function returned, and 1 if it raised.
"""

import inspect
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from branchwork.config.base import Frozen
from branchwork.errors import UserError
from branchwork.workloads.answers import write_answer
from branchwork.workloads.protocol import TrainRequest

Objective = Callable[..., Any]


class Function(Frozen):
    """Stands for the function in the campaign. The function itself is never stored."""

    stages: ClassVar = ("train",)
    inherits: ClassVar = False

    def train(self, request: TrainRequest) -> None:
        raise UserError("this campaign's function is not stored, so only `api.optimize` can run it")


def _caller(objective: Objective) -> Callable[[TrainRequest], Any]:
    """A second argument gets the trial. One with a default is the function's own, unless it is `trial`."""
    others = list(inspect.signature(objective).parameters.values())[1:]
    if any(each.name == "trial" and each.kind != each.POSITIONAL_ONLY for each in others):
        return lambda trial: objective(dict(trial.params), trial=trial)
    if others and others[0].default is others[0].empty and others[0].kind <= others[0].POSITIONAL_OR_KEYWORD:
        return lambda trial: objective(dict(trial.params), trial)
    return lambda trial: objective(dict(trial.params))


def _serve(folder: Path, mark: str) -> None:
    with (folder / "function").open("rb") as stream:
        sys.path[:] = pickle.load(stream)
        call = _caller(pickle.load(stream))
    with (folder / "requests").open() as requests:
        for line in requests:
            failed = True
            try:
                request = Path(line.rstrip("\n"))
                answer = call(TrainRequest.model_validate_json(request.read_bytes()))
                write_answer(answer, request.with_name("result.json"))
                failed = False
            except UserError as error:
                print(error, file=sys.stderr)
            except Exception:
                traceback.print_exc()
            sys.stderr.flush()
            sys.stdout.flush()
            os.write(1, f"{mark}{failed:d}".encode())


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2])
