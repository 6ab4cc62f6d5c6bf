"""A folder as a list of entries, with all that a copy must keep: modes, times, links and empty folders."""

import dataclasses
import json
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from branchwork.errors import StoreError


@dataclass(frozen=True)
class TreeEntry:
    kind: Literal["file", "folder", "link"]
    mode: int = 0
    mtime_ns: int = 0
    size: int = 0
    target: str = ""
    """Of a link: where it points."""
    content: str = ""
    """Of a stored file: its name among the stored files, which starts with its SHA-256."""


Tree: TypeAlias = dict[str, TreeEntry]
"""By relative path. A name that is not UTF-8 is spelled as `os.fsdecode` spells it."""

_FIELDS = {field.name for field in dataclasses.fields(TreeEntry)}


def scan_folder(folder: Path) -> Tree:
    """Follows no link. Leaves out pipes, sockets and devices, and what is removed during the scan."""
    return {} if folder.is_symlink() else dict(sorted(_entries(folder, folder)))


def links_leading_out(tree: Tree) -> list[str]:
    """The links whose targets are not part of the tree."""
    targets = {p: os.path.normpath(Path(p).parent / e.target) for p, e in tree.items() if e.kind == "link"}
    return [path for path, target in targets.items() if target.split("/")[0] in ("", "..")]


def relative_target(target: str, link: Path, folder: Path) -> str:
    """An absolute link to a place in `folder` is made relative, since the folder is going to move."""
    for root in (folder, folder.resolve()):
        if Path(target).is_absolute() and Path(os.path.normpath(target)).is_relative_to(root):
            return os.path.relpath(target, root / link.parent.relative_to(folder))
    return target


def make_folders(tree: Tree, folder: Path) -> None:
    """The first step of restoring a tree. Then write its files, and call `finish_folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    for path, entry in tree.items():
        (folder / path if entry.kind == "folder" else (folder / path).parent).mkdir(
            parents=True, exist_ok=True
        )


def finish_folder(tree: Tree, folder: Path) -> None:
    """Make the links, which come last so that nothing is written through one, and set modes and times."""
    for path, entry in sorted(tree.items(), reverse=True):  # a folder after all that it holds
        if entry.kind == "link":
            (folder / path).symlink_to(entry.target)
        else:
            (folder / path).chmod(entry.mode & 0o777)
        os.utime(folder / path, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)


def encode_tree(tree: Mapping[str, TreeEntry]) -> bytes:
    """JSON, in which each byte of a name that is not UTF-8 is an escape from `\\udc80` to `\\udcff`."""
    used = {path: {k: v for k, v in vars(entry).items() if v} for path, entry in sorted(tree.items())}
    return json.dumps(used).encode()


def decode_tree(content: bytes, place: str) -> Tree:
    """Raises `StoreError`, naming `place`, unless it is a tree whose paths all stay inside its folder."""
    try:
        tree = {
            path: TreeEntry(**{name: value for name, value in fields.items() if name in _FIELDS})
            for path, fields in json.loads(content).items()
        }
        if not any("\0" in path or {"", ".", ".."} & set(path.split("/")) for path in tree):
            return tree
    except (ValueError, TypeError, AttributeError):
        pass
    raise StoreError(f"the list of files {place} is damaged")


def _entries(folder: Path, root: Path) -> Iterator[tuple[str, TreeEntry]]:
    try:
        children = list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return
    for child in children:
        try:
            status = child.lstat()
            target = os.readlink(child) if stat.S_ISLNK(status.st_mode) else ""  # noqa: PTH115 (keeps `./a`)
        except FileNotFoundError:
            continue
        path, mode, time = child.relative_to(root).as_posix(), status.st_mode & 0o777, status.st_mtime_ns
        if target:
            yield path, TreeEntry("link", mtime_ns=time, target=relative_target(target, child, root))
        elif stat.S_ISREG(status.st_mode):
            yield path, TreeEntry("file", mode, time, status.st_size)
        elif stat.S_ISDIR(status.st_mode):
            yield path, TreeEntry("folder", mode, time)
            yield from _entries(child, root)
