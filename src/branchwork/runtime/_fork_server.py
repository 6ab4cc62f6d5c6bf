"""Start guarded processes by forking, so that none pays for Python's start or for imports done here.

    python -m branchwork.runtime._fork_server SOCKET

Each message on the socket brings four descriptors: the job as JSON, the guard's standard input, its output,
and a pipe that gets the ids of guard and child on one line and the child's status on the next. The server
ends when the socket closes. `branchwork.runtime.forks` is the other side.

Each stage gets a guard of its own, unless its job is `exclusive`. The server is then the guard, which saves a
fork, and it starts nothing else until the stage has ended.
"""

import gc
import json
import os
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from branchwork.runtime import _guard

_FIRST_VARIABLES = dict(os.environ)


def _serve(channel: socket.socket) -> dict[str, Any]:
    """Returns only in a forked child, with the job whose module it is to run."""
    job: dict[str, Any] = {}
    is_clean = True
    while (message := socket.recv_fds(channel, 1, 4))[1]:
        _collect_guards(os.WNOHANG)
        job_file, control, output, status = message[1]
        with open(job_file, "rb") as stream:  # noqa: PTH123
            job = dict(json.load(stream))
        if job["module"] and job["module"] not in sys.modules:
            import_module(job["module"])
            gc.freeze()
        for preload in job["preloads"]:
            is_clean = is_clean and _preload(job["folder"], **preload)
        forkable = job["module"] and is_clean and _can_fork()
        if job["exclusive"]:
            threads = set(threading.enumerate())
            if _start_and_guard(job, channel, control, output, status, forkable):
                return job
            for watcher in set(threading.enumerate()) - threads:
                watcher.join()
            continue
        if os.fork() == 0:
            channel.close()
            if _start_and_guard(job, channel, control, output, status, forkable):
                return job
            os._exit(0)
        for descriptor in (control, output, status):
            os.close(descriptor)
    _collect_guards(0)
    if not message[0] and job.get("home"):  # a starter that is alive sends a byte before it closes
        shutil.rmtree(job["home"], ignore_errors=True)
    os._exit(0)


def _collect_guards(options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def _preload(folder: str, modules: list[str], path: list[str], own: list[str]) -> bool:
    """Import as the stage did. Returns whether that loaded none of its `own` modules and began no OpenMP."""
    added = set(path) - set(sys.path)
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    with suppress(OSError):
        os.chdir(folder)
    for module in modules:
        with suppress(Exception, SystemExit):  # the stage that needs it will meet the error itself
            import_module(module)
    sys.path[:] = [each for each in sys.path if each not in added]
    gc.freeze()  # or each child's collector would touch, and so copy, every page
    return not any(name in sys.modules for name in own) and not _has_thread_pool()


def _has_thread_pool() -> bool:
    """A fork hangs at its first parallel loop if OpenMP has started its threads here."""
    if os.environ.get("OMP_NUM_THREADS") == "1" or sys.platform != "linux":
        return False
    if (child := os.fork()) == 0:  # OpenBLAS, which is safe, ends its own threads at a fork
        os._exit(0)
    os.waitpid(child, 0)
    names = []
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            names.append((thread / "comm").read_text())
    return names.count(Path("/proc/self/comm").read_text()) > 1  # other pools give their threads names


def _can_fork() -> bool:
    """A fork loses other threads and breaks CUDA, and Ray must load with the variables of its session."""
    cuda = sys.modules.get("torch.cuda")
    return threading.active_count() == 1 and "ray" not in sys.modules and not (cuda and cuda.is_initialized())


def _start_and_guard(
    job: dict[str, Any], channel: socket.socket, control: int, output: int, status: int, forkable: bool
) -> bool:
    """Returns True in the forked child, and False in the guard once the child has ended."""
    _move(control, 0)
    _move(output, 1, 2)
    os.set_inheritable(status, False)
    os.chdir(job["folder"])
    _adopt_orphans(os.getpid())
    child = os.fork() if forkable else _guard.spawn(job["command"], _FIRST_VARIABLES | job["variables"])
    if child == 0:
        channel.close()
        os.close(status)
        _become_a_new_process()
        return True
    with suppress(BrokenPipeError):  # the starter has died, which `supervise` is about to see
        os.write(status, f"{os.getpid()} {child or 0}\n".encode())
    code = _guard.supervise(child, job["scratch"]) if child else 127
    with suppress(BrokenPipeError):
        os.write(status, f"{code}\n".encode())
    _move(os.open(os.devnull, os.O_WRONLY), 1, 2)
    os.close(status)
    return False


@cache
def _adopt_orphans(_guard_id: int) -> None:
    _guard.adopt_orphans()


def _move(descriptor: int, *standard: int) -> None:
    for each in standard:
        os.dup2(descriptor, each)
    os.close(descriptor)


def _become_a_new_process() -> None:
    """Undo what a newly started Python would not share with this server."""
    os.setpgid(0, 0)
    _move(os.open(os.devnull, os.O_RDONLY), 0)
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
    os.set_inheritable(int(sys.argv[1]), False)
    forked = _serve(socket.socket(fileno=int(sys.argv[1])))
    sys.argv[1:] = forked["command"][forked["command"].index(forked["module"]) + 1 :]
    sys.modules[forked["module"]].main()
