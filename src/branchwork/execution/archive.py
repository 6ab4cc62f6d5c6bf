"""Folders as tar archives, which is how code and files reach a container and come back."""

import dataclasses
import filecmp
import io
import shutil
import tarfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from branchwork.store.protocol import check_key
from branchwork.store.trees import Tree, TreeEntry, finish_folder, relative_target, scan_folder

_SECOND = 10**9
_MOST_EXACT_TIMES = 200
_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}


def pack(files: Iterable[tuple[str, Path]], archive: IO[bytes]) -> None:
    """Code, under the given names. Only their content and whether they are executable or private count."""
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, path in files:
            member, status = tarfile.TarInfo(name), path.stat()
            member.mode, member.size = _plain_mode(status.st_mode), status.st_size
            with path.open("rb") as content:
                tar.addfile(member, content)
    archive.seek(0, io.SEEK_SET)


def unpack(archive: IO[bytes], folder: Path) -> None:
    """Write the archive's plain files below `folder`, and nothing else."""
    with tarfile.open(fileobj=archive) as tar:
        for member in tar:
            if member.isfile():
                _write(tar, member, file := folder / check_key(member.name))
                file.chmod(_plain_mode(member.mode))


def pack_folders(folders: Mapping[Path, Path], archive: IO[bytes], *, for_any_user: bool) -> None:
    """Each folder of the values as it is, under its key, which is a path in a container.

    Root owns the files there. With `for_any_user`, every user gets the owner's permissions.
    """
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for seen_at, folder in folders.items():
            for path, entry in {".": TreeEntry("folder", 0o755), **scan_folder(folder)}.items():
                member = tarfile.TarInfo((seen_at / path).as_posix().lstrip("/"))
                member.type, member.size, member.linkname = _TYPES[entry.kind], entry.size, entry.target
                member.mode = (entry.mode >> 6) * 0o111 if for_any_user else entry.mode
                member.pax_headers = {"mtime": f"{Decimal(entry.mtime_ns) / _SECOND:f}"}
                if entry.kind != "file":
                    tar.addfile(member)
                    continue
                with (folder / path).open("rb") as content:
                    tar.addfile(member, content)
    archive.seek(0, io.SEEK_SET)


def unpack_folder(archive: IO[bytes], folder: Path, seen_at: Path, exact_time: Callable[[str], int]) -> None:
    """Make `folder` equal to the container's folder `seen_at`, which the archive holds. Follows no link.

    A file that has not changed keeps its inode. Docker's archives have whole seconds, so `exact_time` is
    asked for the nanoseconds of the newest entries whose order that leaves in doubt.
    """
    before, tree = scan_folder(folder), Tree()
    with TemporaryDirectory(dir=folder.parent) as aside, tarfile.open(fileobj=archive) as tar:
        (fresh := Path(aside, "new")).mkdir()
        for member in tar:
            if not (path := check_key(member.name).partition("/")[2]):
                continue
            mode, time = member.mode & 0o777, int(member.mtime) * _SECOND
            if member.issym():
                target = relative_target(member.linkname, seen_at / path, seen_at)
                tree[path] = TreeEntry("link", mtime_ns=time, target=target)
            elif member.isdir():
                tree[path] = TreeEntry("folder", mode, time)
                (fresh / path).mkdir(parents=True, exist_ok=True)
            elif member.isfile() or member.islnk():
                tree[path] = TreeEntry("file", mode, time)
                _write(tar, member, fresh / path)
                was_file = path in before and before[path].kind == "file"
                if was_file and filecmp.cmp(fresh / path, folder / path, shallow=False):
                    (fresh / path).unlink()
                    (fresh / path).hardlink_to(folder / path)
        for path in _tied(tree):
            tree[path] = dataclasses.replace(tree[path], mtime_ns=exact_time(path))
        finish_folder(tree, fresh)
        folder.rename(Path(aside, "old"))
        fresh.rename(folder)


def _plain_mode(mode: int) -> int:
    return (0o755 if mode & 0o100 else 0o644) & (0o777 if mode & 0o004 else 0o700)


def _tied(tree: Tree) -> list[str]:
    """The newest entries that have the same time as another in their folder."""
    moments = {path: (entry.mtime_ns, path.rpartition("/")[0]) for path, entry in tree.items()}
    counts = Counter(moments.values())
    tied = [path for path in tree if counts[moments[path]] > 1]
    return sorted(tied, key=moments.__getitem__)[-_MOST_EXACT_TIMES:]


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tar.extractfile(member) or io.BytesIO() as content, file.open("wb") as copy:
        shutil.copyfileobj(content, copy)
