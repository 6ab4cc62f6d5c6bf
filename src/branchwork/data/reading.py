"""Reading a data set's files into rows."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from branchwork.config.data import ReadOptions, SplitOptions
from branchwork.data.compression import decompressed
from branchwork.data.formats import READERS
from branchwork.data.formats.opened import OpenedFile
from branchwork.data.items import EncodedItem, Item, RowKey, make_rows
from branchwork.data.sources import DataFile
from branchwork.errors import UserError

_OnBytes = Callable[[bytes], None]


class RowReader:
    """Reads the files of one data set, and collects the binary values that they hold in `embedded`."""

    def __init__(self, options: SplitOptions) -> None:
        self._options = options
        self.embedded: dict[str, bytes] = {}

    def read(self, files: Sequence[DataFile], key: RowKey | None = None) -> tuple[list[EncodedItem], str]:
        """The items of all `files` in order, and the hash that `cat FILES | sha256sum` prints."""
        digest = hashlib.sha256()
        return make_rows(self._shards(files, digest.update), self._options.group, key), digest.hexdigest()

    def _shards(self, files: Sequence[DataFile], on_bytes: _OnBytes) -> Iterator[tuple[str, Item]]:
        """A shard that shares no field with the earlier ones is a stray, such as a metadata file."""
        fields: set[str] = set()
        for file in files:
            items = file_items(file, self._options, self.embedded, on_bytes)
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


def file_items(
    file: DataFile, options: ReadOptions, embedded: dict[str, bytes], on_bytes: _OnBytes | None = None
) -> Iterator[tuple[str, Item]]:
    """Each item of one file, with its place. `on_bytes` first gets the file's content, a piece at a time."""
    try:
        with file.open() as stream:
            while on_bytes and (chunk := stream.read(2**20)):
                on_bytes(chunk)
            stream.seek(0)
            with decompressed(stream, file.path, file.location) as content:
                opened = OpenedFile(content, file.location, options, embedded)
                yield from READERS[file.format](opened)
    except UnicodeError as error:
        cause = str(error)
        if isinstance(error, UnicodeDecodeError):
            cause = f"near {error.object[max(0, error.start - 12) : error.end + 12]!r}"
        raise UserError(
            f"{file.location} is not {options.encoding or 'UTF-8'} ({cause}); "
            "save it as UTF-8, or set the encoding option, such as to cp1252 or utf-16"
        ) from None
    except OSError as error:
        raise UserError(f"cannot read {file.location}: {error.strerror}") from None
