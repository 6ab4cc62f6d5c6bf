"""Tracing a process of Branchwork's that calls a workload's class or function.

It may be a fork of a server that has imported the workload's libraries ahead, and then never opens them.
"""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from branchwork.reads.libraries import import_name, is_installed, split_library
from branchwork.reads.startup import _branchwork_tracer as tracer
from branchwork.reads.trace import TRACE_FILE, tracing_variables


class HostTracer:
    """Create it once the host has imported all that it needs itself, which is no part of a version."""

    def __init__(self) -> None:
        tracer.wrap()
        self._own, self._count = set(sys.modules), len(sys.modules)
        self._preloaded: dict[str, bytes] = {}
        self._records, self._has_started = b"", False
        os.register_at_fork(before=self._list_preloaded)

    def start(self, root: Path) -> None:
        """From now on, this process and the Python processes below it report to the scratch folder `root`."""
        self._has_started = True
        os.environ.update(tracing_variables(root, os.environ))
        tracer.start(f"{root}/{TRACE_FILE}", self._records, skipped=f"{root}/")

    def _list_preloaded(self) -> None:
        """In the server, and only after new imports, since it takes longer than a cheap call."""
        if self._has_started or len(sys.modules) == self._count:
            return
        self._count = len(sys.modules)
        for name in sorted(sys.modules.keys() - self._own):
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and "-packages/" in file and os.path.isfile(file):
                self._preloaded.setdefault(
                    _library_or_file(file), tracer.record(tracer.MODULE, file, os.stat(file))
                )
                if file.endswith(tuple(EXTENSION_SUFFIXES)):
                    self._preloaded[tracer.NATIVE] = tracer.record(tracer.NATIVE, "")
        folders = [
            tracer.record(tracer.LIBRARY_FOLDER, each) for each in sys.path if each.endswith("-packages")
        ]
        self._records = b"".join([*folders, *self._preloaded.values()]) if self._preloaded else b""


def _library_or_file(file: str) -> str:
    """One module is enough to stand for an installed package."""
    place = split_library(file)
    return "/".join(place) if place and is_installed(import_name(place[1]), place[0]) else file
