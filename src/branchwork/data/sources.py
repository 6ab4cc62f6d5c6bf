"""Finding a data set's files, on disk or in S3, and reading them into rows."""

import hashlib
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from branchwork.data.formats import READERS
from branchwork.data.items import Item, Row, make_rows
from branchwork.data.manifest import MANIFEST_FILE
from branchwork.errors import UserError

_ARCHIVES = {".gz", ".bz2", ".xz", ".zst", ".zip"}
_FORMATS = ", ".join(READERS)
_OnBytes = Callable[[bytes], None]


@dataclass(frozen=True)
class DataFile:
    """A file that `location` names in messages, and that lies at `path` within the source."""

    location: str
    path: PurePosixPath
    open: Callable[[], BinaryIO]


def find_files(source: str | Path) -> list[DataFile]:
    """The file `source`, or the data files in that folder, with `part-2` before `part-10`."""
    url = str(source)
    files = _in_bucket(url.rstrip("/")) if url.startswith("s3://") else _on_disk(url)
    if not files:
        raise UserError(f"{source} holds no data files ({_FORMATS})")
    for file in files:
        if file.path.suffix.lower() not in READERS:
            raise UserError(f"{file.location}: unpack it or save it as one of {_FORMATS}")
    return files


def read_rows(files: Sequence[DataFile], group: str | None) -> tuple[list[Row], str]:
    """The items of all `files` in order, and the hash that `cat FILES | sha256sum` prints."""
    digest = hashlib.sha256()
    return make_rows(_read_shards(files, digest.update), group), digest.hexdigest()


def _read_shards(files: Sequence[DataFile], on_bytes: _OnBytes) -> Iterator[tuple[str, Item]]:
    """A shard that shares no field with the earlier ones is a stray, such as a metadata file."""
    fields: set[str] = set()
    for file in files:
        items = _read_file(file, on_bytes)
        for place, first in islice(items, 1):
            if isinstance(first, dict):
                if fields and fields.isdisjoint(first):
                    raise UserError(
                        f"{file.location} shares no field with {files[0].location}; "
                        "keep only the shards of one data set in the folder"
                    )
                fields.update(first)
            yield place, first
        yield from items


def _read_file(file: DataFile, on_bytes: _OnBytes) -> Iterator[tuple[str, Item]]:
    try:
        with file.open() as stream:
            while chunk := stream.read(2**20):
                on_bytes(chunk)
            stream.seek(0)
            yield from READERS[file.path.suffix.lower()](stream, file.location)
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 12) : error.end + 12]
        raise UserError(f"{file.location} is not UTF-8 (near {near!r}); save it as UTF-8") from None
    except OSError as error:
        raise UserError(f"cannot read {file.location}: {error.strerror}") from None


def _on_disk(source: str) -> list[DataFile]:
    root = Path(source).expanduser()
    if root.is_file():
        return [DataFile(source, PurePosixPath(root.name), partial(_open_path, root))]
    if not source or not root.is_dir():
        raise UserError(f"there is no file or folder {source!r}")
    found = [
        PurePosixPath(Path(folder, name).relative_to(root).as_posix())
        for folder, _, names in os.walk(root, onerror=_refuse_unlisted, followlinks=True)
        for name in names
    ]
    return [DataFile(str(root / p), p, partial(_open_path, root / p)) for p in _data_paths(found)]


def _open_path(path: Path) -> BinaryIO:
    return path.open("rb")


def _refuse_unlisted(error: OSError) -> None:
    raise UserError(f"cannot read {error.filename}: {error.strerror}")


def _in_bucket(url: str) -> list[DataFile]:
    from branchwork.store import open_store

    parent, _, name = url.rpartition("/")
    if parent != "s3:/" and (content := open_store(parent).get(name)) is not None:
        return [DataFile(url, PurePosixPath(name), partial(io.BytesIO, content))]
    store = open_store(url)

    def download(path: PurePosixPath) -> BinaryIO:
        content = store.get(str(path))
        if content is None:
            raise UserError(f"{url}/{path} was deleted while it was being read")
        return io.BytesIO(content)

    found = [PurePosixPath(key) for key in store.keys("")]
    if not found:
        raise UserError(f"there is no file or folder {url!r}")
    return [DataFile(f"{url}/{p}", p, partial(download, p)) for p in _data_paths(found)]


def _data_paths(paths: list[PurePosixPath]) -> list[PurePosixPath]:
    """Leave out notes, hidden files, and splits that were written into the folder earlier."""
    written = {path.parent for path in paths if path.name == MANIFEST_FILE and path.parent.name}

    def is_data(path: PurePosixPath) -> bool:
        unpacked = path.with_suffix("") if path.suffix.lower() in _ARCHIVES else path
        return (
            unpacked.suffix.lower() in READERS
            and path.name != MANIFEST_FILE
            and not any(part.startswith((".", "__MACOSX")) for part in path.parts)
            and written.isdisjoint(path.parents)
        )

    return sorted(filter(is_data, paths), key=_natural_order)


def _natural_order(path: PurePosixPath) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), str(path)
