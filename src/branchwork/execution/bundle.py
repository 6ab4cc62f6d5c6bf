"""The campaign's folder in the store, under the hash of its content, for stages that run elsewhere."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from pathspec import GitIgnoreSpec

from branchwork.config.units import size_in_bytes
from branchwork.errors import StoreError, UserError
from branchwork.execution.archive import pack, unpack
from branchwork.runtime.disks import naming_a_full_disk
from branchwork.store import Store
from branchwork.store.layout import bundle_key

_NEVER = GitIgnoreSpec.from_lines([".git", ".env", ".env.*", ".branchwork", "__pycache__"])

Rules = Sequence[tuple[Path, GitIgnoreSpec]]
"""The .gitignore files that apply, outermost first, each with its folder."""


def save_bundle(store: Store, folder: Path, *, leave_out: Sequence[Path], limit: str) -> str:
    """Returns its hash. `leave_out` names the data and the store."""
    folder, room = folder.resolve(), size_in_bytes(limit)
    sizes: dict[Path, int] = {}
    try:
        for file in _files(folder, _inherited_rules(folder), {path.resolve() for path in leave_out}):
            sizes[file] = file.stat().st_size
            if (room := room - sizes[file]) < 0:
                largest = max(sizes, key=sizes.__getitem__).relative_to(folder)
                raise UserError(
                    f"{folder} holds more than the {limit} that may be sent with a stage, such as {largest}; "
                    "list large files under a script's `inputs`, or in .gitignore and mount them, "
                    "or raise BRANCHWORK_BUNDLE_LIMIT"
                )
        with naming_a_full_disk(), TemporaryFile() as archive:
            pack(((file.relative_to(folder).as_posix(), file) for file in sizes), archive)
            content = archive.read()
    except OSError as error:
        raise UserError(f"cannot bundle {error.filename or folder}: {error.strerror}") from None
    digest = hashlib.sha256(content).hexdigest()
    store.put(bundle_key(digest), content)
    return digest


@contextmanager
def unpacked_bundle(store: Store, digest: str) -> Iterator[Path]:
    """A private copy of the campaign's folder."""
    place = f"{store.url}/{bundle_key(digest)}"
    with (
        naming_a_full_disk(),
        TemporaryDirectory(prefix="branchwork-code-", ignore_cleanup_errors=True) as scratch,
    ):
        file, folder = Path(scratch, "bundle"), Path(scratch, "code")
        if not store.download(bundle_key(digest), file):
            raise StoreError(
                f"the code {place} is missing; a store that several machines share must be on S3"
            )
        with file.open("rb") as archive:
            if hashlib.file_digest(archive, "sha256").hexdigest() != digest:
                raise StoreError(f"the code {place} is damaged")
            archive.seek(0)
            folder.mkdir()
            unpack(archive, folder)
        yield folder


def _files(folder: Path, outer: Rules, leave_out: set[Path]) -> Iterator[Path]:
    rules = [*outer, *_rules_in(folder)]
    for path in sorted(folder.iterdir()):
        if _NEVER.match_file(path.name) or _ignored(path, rules) or not path.exists():
            continue
        if (target := path.resolve()) in leave_out:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not (path / "pyvenv.cfg").exists():
            leads_back = any(above.resolve() == target for above in path.parents)
            if not leads_back:
                yield from _files(path, rules, leave_out)


def _ignored(path: Path, rules: Rules) -> bool:
    """As in Git, the innermost file that has a say decides."""
    for base, patterns in reversed(rules):
        name = path.relative_to(base).as_posix() + ("/" if path.is_dir() else "")
        if (verdict := patterns.check_file(name).include) is not None:
            return verdict
    return False


def _inherited_rules(folder: Path) -> Rules:
    """Those of the repository around `folder`, unless it ignores the folder as a whole."""
    root = next((above for above in (folder, *folder.parents) if (above / ".git").exists()), folder)
    between = takewhile(lambda above: above.is_relative_to(root), folder.parents)
    rules = [rule for above in reversed(list(between)) for rule in _rules_in(above)]
    return [] if _ignored(folder, rules) else rules


def _rules_in(folder: Path) -> Rules:
    if not (file := folder / ".gitignore").is_file():
        return []
    try:
        lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    except ValueError as error:
        raise UserError(f"{file}: {error}") from None
