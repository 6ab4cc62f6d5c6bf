"""Finding a data set's files, on disk or in S3."""

import io
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from logging import getLogger
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from branchwork.config.data import ReadOptions
from branchwork.data.compression import decompressed, uncompressed_path
from branchwork.data.formats import READERS
from branchwork.data.formats.opened import EMBEDDED_FOLDER, OpenedFile
from branchwork.data.manifest import MANIFEST_FILE
from branchwork.errors import UserError

_FORMATS = ", ".join(READERS)
_HIDDEN = (".", "__MACOSX", "~$")  # the last is the lock file of a workbook that is open


@dataclass(frozen=True)
class DataFile:
    """A file that `location` names in messages, and that lies at `path` within `folder`."""

    location: str
    folder: str
    """An absolute path or an `s3://` URL."""
    path: PurePosixPath
    open: Callable[[], BinaryIO]

    @property
    def format(self) -> str:
        return _format(self.path)


def find_files(source: str | Path) -> list[DataFile]:
    """The file `source`, or the data files in that folder, with `part-2` before `part-10`."""
    if not isinstance(source, str | os.PathLike):
        raise UserError(
            f"the data must be a path or an s3:// URL, not a {type(source).__name__}; "
            "Splits.from_items takes items from memory"
        )
    url = str(source)
    files = _in_bucket(url.rstrip("/")) if url.startswith("s3://") else _on_disk(url)
    if not files:
        raise UserError(f"{source} holds no data files ({_FORMATS})")
    for file in files:
        if file.format not in READERS:
            raise UserError(f"{file.location}: unpack it or save it as one of {_FORMATS}")
    files = _without_workbooks(files)
    [(path, copies)] = Counter(uncompressed_path(file.path) for file in files).most_common(1)
    if copies > 1:
        raise UserError(
            f"{source} holds {path} twice, once compressed; keep one, or its items would be doubled"
        )
    return files


def files_below(folder: Path) -> list[PurePosixPath]:
    """Every file, also behind a link to a folder, unless that link leads back to a folder above it."""
    found = []
    for top, folders, names in os.walk(folder, onerror=_refuse_unlisted, followlinks=True):
        here = Path(top)
        if links := [name for name in folders if (here / name).is_symlink()]:
            above = {path.resolve() for path in (here, *here.parents)}
            folders[:] = set(folders) - {name for name in links if (here / name).resolve() in above}
        found += [PurePosixPath(here.relative_to(folder).as_posix(), name) for name in names]
    return found


def _on_disk(source: str) -> list[DataFile]:
    root = Path(source).expanduser()
    if root.is_file():
        return [DataFile(source, str(root.absolute().parent), PurePosixPath(root.name), partial(_open, root))]
    if not source or not root.is_dir():
        raise UserError(f"there is no file or folder {source!r}")
    return [
        DataFile(str(root / path), str(root.absolute()), path, partial(_open, root / path))
        for path in _data_paths(files_below(root))
    ]


def _open(path: Path) -> BinaryIO:
    return path.open("rb")


def _refuse_unlisted(error: OSError) -> None:
    raise UserError(f"cannot read {error.filename}: {error.strerror}")


def _in_bucket(url: str) -> list[DataFile]:
    from branchwork.store import open_store

    parent, _, name = url.rpartition("/")
    if parent != "s3:/" and (content := open_store(parent).get(name)) is not None:
        return [DataFile(url, parent, PurePosixPath(name), partial(io.BytesIO, content))]
    store = open_store(url)

    def download(path: PurePosixPath) -> BinaryIO:
        content = store.get(str(path))
        if content is None:
            raise UserError(f"{url}/{path} was deleted while it was being read")
        return io.BytesIO(content)

    found = [PurePosixPath(key) for key in store.keys("")]
    if not found:
        raise UserError(f"there is no file or folder {url!r}")
    return [DataFile(f"{url}/{p}", url, p, partial(download, p)) for p in _data_paths(found)]


def _data_paths(paths: list[PurePosixPath]) -> list[PurePosixPath]:
    """Leave out notes, hidden files, and splits that were written into the folder earlier."""
    written = {path.parent for path in paths if path.name == MANIFEST_FILE and path.parent.name}

    def is_data(path: PurePosixPath) -> bool:
        return (
            _format(path) in READERS
            and path.name != MANIFEST_FILE
            and not any(part.startswith(_HIDDEN) for part in path.parts)
            and written.isdisjoint(path.parents)
            and not (path.parent.name == EMBEDDED_FOLDER and re.fullmatch(r"[0-9a-f]{64}", path.stem))
        )

    return sorted(filter(is_data, paths), key=_natural_order)


def _without_workbooks(files: list[DataFile]) -> list[DataFile]:
    """Beside files of other formats, a workbook is left out if it describes them or is the source of one.

    Raises `UserError` for one that may hold more of their items.
    """
    others = [file for file in files if file.format != ".xlsx"]
    names = {uncompressed_path(file.path).with_suffix("") for file in others}
    for book in (file for file in files if others and file.format == ".xlsx"):
        is_a_source = uncompressed_path(book.path).with_suffix("") in names
        if not is_a_source and (fields := _fields(book)) and fields == _fields(others[0]):
            raise UserError(
                f"{book.location} has the columns of {others[0].location}; save it in that format if it "
                "holds more items, or move it out of the folder if it is a copy"
            )
        getLogger(__name__).warning("%s is left out, since its folder has data in other formats", book.path)
    return others or files


def _fields(file: DataFile) -> set[str]:
    """Those of the first item. Empty for a file that cannot be read without options."""
    with (
        suppress(UserError, UnicodeError, OSError),
        file.open() as stream,
        decompressed(stream, file.path, file.location) as content,
    ):
        for _, item in READERS[file.format](OpenedFile(content, file.location, ReadOptions(), {})):
            return set(item) if isinstance(item, dict) else set()
    return set()


def _format(path: PurePosixPath) -> str:
    return uncompressed_path(path).suffix.lower()


def _natural_order(path: PurePosixPath) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), str(path)
