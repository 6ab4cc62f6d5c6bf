"""One call of a pickled function, in a process of its own.

python -m branchwork.workloads.function_host FOLDER REQUEST.json

FOLDER holds what `execution.function_workers.pickled` made. The exit status is 0 if the function returned, or
was stopped at a report.
"""

import atexit
import marshal
import mmap
import os
import pickle
import sys
import threading
import traceback
from pathlib import Path

import cloudpickle  # noqa: F401 (every call needs it, so the fork server is to load it)

from branchwork.errors import StopRun, UserError
from branchwork.reads.hosting import HostTracer
from branchwork.runtime.preloading import ImportWatcher
from branchwork.workloads import reporting
from branchwork.workloads.answers import RAISED_FILE, STOP_RUN_FILE, answer_as_json, write_answer
from branchwork.workloads.protocol import TrainRequest

_SECONDS_TO_EXIT, _SECONDS_TO_EXIT_IF_STOPPED = 2, 0.25

answer_as_json(0.0)  # fills the caches of `isinstance` once, in the fork server
_TRACER = HostTracer()


def _call(folder: Path, request_file: Path) -> None:
    """Beside the request it leaves `result.json`, and `imports.json` for the fork server."""
    request = TrainRequest.model_validate_json(request_file.read_bytes())
    with (folder / "function").open("rb") as stream:
        path, package, code, spans = pickle.load(stream)
        sys.path[:] = dict.fromkeys([*path, *sys.path])
        _TRACER.start(request_file.parent)
        imports = ImportWatcher(package)
        # Arrays are mapped copy-on-write, so a call reads only what it uses and its changes stay its own.
        mapped = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY))
        arrays = [mapped[len(mapped) - before_end :][:size] for before_end, size in spans]
        function = pickle.load(stream, buffers=arrays)
    imports.params_given()
    with reporting.stoppable(request_file.parent):
        write_answer(function(request), request_file.with_name("result.json"))
    imports.write(request_file.with_name("imports.json"), map(marshal.loads, code))


def _exit(status: int) -> None:
    """End pools of workers in order, but skip unloading the modules, which takes longer than a cheap call."""
    if threading.active_count() > 1:
        seconds = _SECONDS_TO_EXIT_IF_STOPPED if reporting.is_stopped() else _SECONDS_TO_EXIT
        deadline = threading.Timer(seconds, os._exit, [status])
        deadline.daemon = True
        deadline.start()
    try:
        sys.stdout.flush()
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def main() -> None:
    folder, request_file = map(Path, sys.argv[1:])
    try:
        _call(folder, request_file)
    except Exception as error:
        print(error if isinstance(error, UserError) else traceback.format_exc().rstrip(), file=sys.stderr)
        told = STOP_RUN_FILE if isinstance(error, StopRun) else RAISED_FILE
        request_file.with_name(told).write_text(str(error), errors="replace")
        _exit(1)
    _exit(0)


if __name__ == "__main__":
    main()
