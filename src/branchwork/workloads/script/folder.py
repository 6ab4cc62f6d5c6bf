"""A script's own folder: a copy of the code with the inputs linked in. What it writes there is kept."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from branchwork.errors import UserError
from branchwork.reads.copies import begin_copy
from branchwork.reads.trace import tracing_variables
from branchwork.runtime.environment import variables


@contextmanager
def working_copy(code: Path, inputs: Mapping[str, Path], folder: Path) -> Iterator[None]:
    """Add `code` and links to `inputs` to `folder`. Afterwards, remove all of that which is unchanged.

    A file that `folder` already holds stays, since it is what an earlier stage wrote.
    """
    added = [*_copy(code, folder)]
    copy = begin_copy(folder.parent, folder, added)
    for name, target in inputs.items():
        if not target.exists():
            raise UserError(f"the input {target} is not on the machine that runs the step; mount it there")
        if not Path(name).is_absolute() and not (link := folder / name).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
            added.append(link)
    before = {path: _version(path) for path in added}
    with variables(tracing_variables(folder.parent, os.environ)):
        yield
    copy.look()
    copy.save(folder.parent)
    for top, folders, _ in os.walk(folder):
        if "__pycache__" in folders:
            shutil.rmtree(Path(top, "__pycache__"), ignore_errors=True)
    for path in reversed(added):
        if path.is_dir() and not path.is_symlink():
            if not any(path.iterdir()):
                path.rmdir()
        elif _version(path) == before[path]:
            path.unlink()


def _copy(code: Path, folder: Path) -> Iterator[Path]:
    """Yields what it adds, each folder before its content."""
    for source in sorted(code.rglob("*")):
        if os.path.lexists(target := folder / source.relative_to(code)):
            continue
        if source.is_dir() and not source.is_symlink():
            target.mkdir()
        else:
            shutil.copy2(source, target, follow_symlinks=False)
        yield target


def _version(path: Path) -> tuple[int, int, int] | None:
    if not os.path.lexists(path):
        return None
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns, status.st_size
