"""Runs the real `api.optimize` on a task, and keeps a count of its own of what was trained.

Each call of an objective is a new process. To save loading the network in each, the objective asks this
process for its curve over a Unix socket, and sends a byte for each epoch that it runs.
"""

import json
import socket
import socketserver
import threading
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from yahpo import Task

from branchwork import api


class Call(NamedTuple):
    curve: list[float]
    epochs: int


def optimize(task: Task, *, reports: bool = False, sign: int = 1, **keys: Any) -> tuple[Any, list[Call]]:
    """The campaign's status and the objective's calls, one after the other.

    Args:
        task: Gives the space and the scores.
        reports: Whether the objective reports each epoch. It returns the last value, and never resumes.
        sign: -1 reverses the scores.
        **keys: For `api.optimize`, beside `confirm=0`. The store is a temporary one unless they name another.
    """
    calls: list[Call] = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            curve = [sign * value for value in task.curve(json.loads(self.rfile.readline()))]
            self.wfile.write(f"{json.dumps(curve)}\n".encode())
            calls.append(Call(curve, len(self.rfile.read())))

    with TemporaryDirectory() as folder:
        address = str(Path(folder, "curves"))

        def objective(params: dict[str, Any], trial: Any) -> float:
            with socket.socket(socket.AF_UNIX) as harness:
                harness.connect(address)
                harness.sendall(f"{json.dumps(params)}\n".encode())
                with harness.makefile() as answer:
                    curve = json.loads(answer.readline())
                for epoch, value in enumerate(curve, 1):
                    harness.sendall(b".")
                    if reports:
                        trial.report(epoch, accuracy=value)
            return curve[-1]

        with socketserver.UnixStreamServer(address, Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.05]).start()
            try:
                status = api.optimize(
                    objective, task.space, confirm=0, **{"store": Path(folder, "store")} | keys
                )
            finally:
                server.shutdown()
    return status, calls
