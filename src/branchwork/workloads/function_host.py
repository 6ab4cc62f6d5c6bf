"""A worker process that calls one pickled function again and again.

python -m branchwork.workloads.function_host FOLDER MARK

FOLDER holds the pickled function and a named pipe, on which each line is the path of a request. After each
call the worker prints MARK and one character: 0 if the function returned, and 1 if it raised.
"""

import os
import pickle
import sys
import traceback
from pathlib import Path

from branchwork.errors import UserError
from branchwork.workloads.answers import write_answer
from branchwork.workloads.protocol import TrainRequest


def _serve(folder: Path, mark: str) -> None:
    with (folder / "function").open("rb") as stream:
        sys.path[:] = pickle.load(stream)
        call = pickle.load(stream)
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
