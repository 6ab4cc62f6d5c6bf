"""Folders as tar archives, which is how code and files reach a container and come back."""

import filecmp
import io
import shutil
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from branchwork.store.protocol import check_key


def pack(entries: Iterable[tuple[str, Path]], archive: IO[bytes]) -> None:
    """Files and folders under the given names. Equal content gives equal bytes, and any user may write."""
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, path in entries:
            member, status = tarfile.TarInfo(name), path.stat()
            member.mode = 0o777 if status.st_mode & 0o100 else 0o666
            if path.is_dir():
                member.type = tarfile.DIRTYPE
                tar.addfile(member)
            else:
                member.size = status.st_size
                with path.open("rb") as content:
                    tar.addfile(member, content)
    archive.seek(0, io.SEEK_SET)


def unpack(archive: IO[bytes], folder: Path) -> set[Path]:
    """Write the archive's files below `folder`, and return them. One that is there already is untouched.

    Only plain files are ever made: a link becomes a copy of its target, if the archive has that.
    """
    files = set()
    with tarfile.open(fileobj=archive) as tar:
        for member in tar:
            if (content := _content(tar, member)) is None:
                continue
            file = folder / check_key(member.name)
            file.parent.mkdir(parents=True, exist_ok=True)
            draft = file.with_name(".branchwork-draft.tmp")
            with content, draft.open("wb") as copy:
                shutil.copyfileobj(content, copy)
            draft.chmod(0o755 if member.mode & 0o100 else 0o644)
            if file.is_file() and filecmp.cmp(draft, file, shallow=False):
                draft.unlink()
            else:
                draft.replace(file)
            files.add(file)
    return files


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes] | None:
    try:
        return tar.extractfile(member)
    except (KeyError, RecursionError):  # a link out of the archive, or round in a circle
        return None
