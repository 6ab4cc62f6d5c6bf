"""Start guarded processes by forking, so that none pays for Python's start or for imports done here.

    python -m branchwork.runtime._fork_server SOCKET

Each message on the socket brings four descriptors: the job as JSON, the guard's standard input, its output,
and a pipe that gets the ids of guard and child on one line and the child's status on the next. The server
ends when the socket closes. `branchwork.runtime.forks` is the other side.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module
from typing import Any

from branchwork.runtime import _guard

_FIRST_VARIABLES = dict(os.environ)


def _serve(channel: socket.socket) -> dict[str, Any]:
    """Returns only in a forked child, with the job whose module it is to run."""
    while descriptors := socket.recv_fds(channel, 1, 4)[1]:
        _collect_guards(os.WNOHANG)
        job_file, control, output, status = descriptors
        with open(job_file, "rb") as stream:  # noqa: PTH123
            job: dict[str, Any] = json.load(stream)
        if job["imports"]:
            _preload(job["imports"], job["variables"])
        forkable = job["module"] and _can_fork()
        if os.fork() == 0:
            channel.close()
            for descriptor, standard in ((control, 0), (output, 1), (output, 2)):
                os.dup2(descriptor, standard)
            os.close(control)
            os.close(output)
            _start_and_guard(job, status, forkable)
            return job
        for descriptor in (control, output, status):
            os.close(descriptor)
    _collect_guards(0)
    os._exit(0)


def _collect_guards(options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def _preload(modules: list[str], variables: dict[str, str]) -> None:
    os.environ.update(variables)
    for module in modules:
        with suppress(Exception, SystemExit):  # the stage that needs it will meet the error itself
            import_module(module)
    gc.freeze()  # or each child's collector would touch, and so copy, every page


def _can_fork() -> bool:
    """A fork loses other threads and breaks CUDA, and Ray must load with the variables of its session."""
    cuda = sys.modules.get("torch.cuda")
    return threading.active_count() == 1 and "ray" not in sys.modules and not (cuda and cuda.is_initialized())


def _start_and_guard(job: dict[str, Any], status: int, forkable: bool) -> None:
    """Returns only in the forked child."""
    os.set_inheritable(status, False)
    os.chdir(job["folder"])
    _guard.adopt_orphans()
    child = os.fork() if forkable else _guard.spawn(job["command"], _FIRST_VARIABLES)
    if child == 0:
        os.close(status)
        _become_a_new_process()
        return
    with suppress(BrokenPipeError):  # the starter has died, which `supervise` is about to see
        os.write(status, f"{os.getpid()} {child or 0}\n".encode())
    code = _guard.supervise(child, job["scratch"]) if child else 127
    with suppress(BrokenPipeError):
        os.write(status, f"{code}\n".encode())
    os._exit(0)


def _become_a_new_process() -> None:
    """Undo what a newly started Python would not share with this server."""
    os.setpgid(0, 0)
    os.dup2(nothing := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(nothing)
    for number in _guard.STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


if __name__ == "__main__":
    for stop in _guard.STOP_SIGNALS:  # the starter ends its stages in order
        signal.signal(stop, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    forked = _serve(socket.socket(fileno=int(sys.argv[1])))
    sys.argv[1:] = forked["command"][forked["command"].index(forked["module"]) + 1 :]
    runpy.run_module(forked["module"], run_name="__main__", alter_sys=True)
