"""Measuring what a stage reads, for the launchers."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from branchwork.execution.request import StageRequest
from branchwork.execution.workspace import Workspace
from branchwork.reads.copies import load_copy
from branchwork.reads.keys import Keys
from branchwork.reads.measure import Seen, measure
from branchwork.reads.startup._branchwork_tracer import STANDARD_LIBRARY
from branchwork.reads.trace import TRACE_FILE, load_trace, save_reads
from branchwork.reads.watch import watching

_LONGEST_PATH = 1024


@contextmanager
def measuring_reads(
    workspace: Workspace, folder: Path, variables: Mapping[str, str], *, in_a_bundle: bool = False
) -> Iterator[None]:
    """Give the workspace the `reads` of the stage that runs in `folder` within the block."""
    request, root = workspace.request, workspace.root
    keys = Keys(os.path.realpath(folder), os.path.realpath(root), _store_folder(request), request.inputs)
    began_ns = time.time_ns()
    with watching(keys.folder, keys.store) as opens:
        yield
    trace, copy = load_trace(root / TRACE_FILE), load_copy(root)
    keys.standard_libraries = [os.path.realpath(each) for each in trace[STANDARD_LIBRARY]]
    if copy:
        keys.copy = copy.folder = os.path.realpath(copy.folder)
    named, is_python = [*request.named, *_texts(request.params)], True
    if copy or request.command:
        program = request.named[0] if request.named else ""
        is_python = "python" in Path(program).name or program.endswith(".py")
        if not is_python and os.sep not in program:
            named += filter(None, [shutil.which(program, path=variables.get("PATH"))])
    else:
        named += _texts(request.workload.model_dump(exclude={"kind", "env", "image"}))
    seen = Seen(began_ns, trace, _paths(named), opens, copy, in_a_bundle, is_python)
    workspace.reads = measure(seen, keys)
    save_reads(root, workspace.reads)


def _store_folder(request: StageRequest) -> str:
    return os.path.realpath(request.store.removeprefix("file://"))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _paths(words: list[str]) -> list[str]:
    """Each word that could be a path, and what follows its `=`."""
    parts = (part for word in words for part in (word, word.partition("=")[2]))
    return [part for part in parts if 0 < len(part) < _LONGEST_PATH and "\0" not in part]
