"""The copy of a campaign's folder in which a script runs on this machine. It never enters the store."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pathspec import GitIgnoreSpec

from branchwork.config.units import size_in_bytes
from branchwork.errors import UserError
from branchwork.execution.ignoring import Rules, is_ignored, rules_above, rules_in
from branchwork.runtime.disks import naming_a_full_disk

NEVER_COPIED = GitIgnoreSpec.from_lines([".git", ".env", ".env.*", ".branchwork", "__pycache__"])
_ORIGIN_FILE = "branchwork-origin.json"


@contextmanager
def snapshot(folder: Path, *, leave_out: Sequence[Path], limit: str) -> Iterator[Path]:
    """A private copy of `folder`, with the files' times. `leave_out` names the data and the store.

    Raises:
        UserError: It is larger than `limit`, or a file cannot be read.
    """
    folder = folder.resolve()
    rules = [] if is_ignored(folder, above := rules_above(folder)) else above
    with TemporaryDirectory(prefix="branchwork-code-", ignore_cleanup_errors=True) as scratch:
        with copying(folder):
            (copy := Path(scratch, "code")).mkdir()
            left_out: list[Path] = []
            files = _files(folder, rules, {path.resolve() for path in leave_out}, left_out)
            for file in within_limit(files, folder, limit):
                (target := copy / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, target)
                target.chmod(target.stat().st_mode & 0o777 | 0o600)
            names = [str(path.relative_to(folder)) for path in left_out]
            copy.with_name(_ORIGIN_FILE).write_text(json.dumps([str(folder), names]))
        yield copy


def origin_of(copy: Path) -> tuple[str, list[str]] | None:
    """If `copy` is a snapshot: the folder that it was made from, and the paths in that which it lacks."""
    if not (file := copy.parent / _ORIGIN_FILE).exists():
        return None
    folder, left_out = json.loads(file.read_bytes())
    return folder, left_out


@contextmanager
def copying(folder: Path) -> Iterator[None]:
    """For a block that copies `folder` to the temporary folder. Raises `DiskFull` or a UserError."""
    try:
        with naming_a_full_disk():
            yield
    except OSError as error:
        raise UserError(f"cannot copy {error.filename or folder}: {error.strerror}") from None


def within_limit(files: Iterable[Path], folder: Path, limit: str) -> list[Path]:
    """The files of `folder`. Raises a UserError as soon as they add up to more than `limit`."""
    sizes: dict[Path, int] = {}
    room = size_in_bytes(limit)
    for file in files:
        sizes[file] = file.stat().st_size
        if (room := room - sizes[file]) < 0:
            largest = max(sizes, key=sizes.__getitem__).relative_to(folder)
            raise UserError(
                f"{folder} holds more than the {limit} that may be sent with a stage, such as {largest}; "
                "list large files under a script's `inputs`, or in .gitignore and mount them, "
                "or raise BRANCHWORK_BUNDLE_LIMIT"
            )
    return list(sizes)


def _files(folder: Path, outer: Rules, leave_out: set[Path], left_out: list[Path]) -> Iterator[Path]:
    """Adds to `left_out` each file or folder that it passes over."""
    rules = [*outer, *rules_in(folder)]
    for path in sorted(folder.iterdir()):
        is_unwanted = NEVER_COPIED.match_file(path.name) or is_ignored(path, rules) or not path.exists()
        if is_unwanted or (target := path.resolve()) in leave_out:
            left_out.append(path)
        elif path.is_file():
            yield path
        elif path.is_dir() and not (path / "pyvenv.cfg").exists():
            leads_back = any(above.resolve() == target for above in path.parents)
            if not leads_back:
                yield from _files(path, rules, leave_out, left_out)
