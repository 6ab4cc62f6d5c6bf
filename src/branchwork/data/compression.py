"""Data files that are compressed, as in `items.jsonl.gz`."""

import bz2
import gzip
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from branchwork.errors import UserError


def _open_zstd(stream: BinaryIO) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(stream, "zstd")


def _open_zip(stream: BinaryIO) -> Any:
    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"it holds {len(names)} files, and not one; unpack it")
    return archive.open(names[0])


_OPENERS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zip": _open_zip,
}


def uncompressed_path(path: PurePosixPath) -> PurePosixPath:
    """`a.csv` for `a.csv.gz`, and for `a.csv`."""
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


@contextmanager
def decompressed(stream: BinaryIO, path: PurePosixPath, name: str) -> Iterator[BinaryIO]:
    """The content of the file at `path`, in which a reader can seek. `name` is what errors call it."""
    if (opener := _OPENERS.get(path.suffix.lower())) is None:
        yield stream
        return
    with TemporaryFile() as content:
        try:
            with opener(stream) as source:
                shutil.copyfileobj(source, content)
        except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise UserError(f"cannot decompress {name} into the temporary folder: {error}") from None
        content.seek(0)
        yield content
