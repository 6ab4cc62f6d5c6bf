"""Writing a split folder without destroying anything of the user's."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from branchwork.data.items import EncodedItem
from branchwork.data.manifest import MANIFEST_FILE, Manifest
from branchwork.data.names import ALIASES, SPLIT_NAMES, SplitName
from branchwork.errors import UserError

_ITEMS_FILE = "items.json"
_ROWS_A_CHUNK = 1000


def json_array(rows: Sequence[EncodedItem]) -> Iterator[bytes]:
    """A JSON array with one item on each line, in chunks."""
    yield b"["
    for start in range(0, len(rows), _ROWS_A_CHUNK):
        yield b",\n" if start else b"\n"
        yield b",\n".join(row.line for row in rows[start : start + _ROWS_A_CHUNK])
    yield b"\n]\n"


def write_split_dir(
    folder: Path,
    rows: Mapping[SplitName, Sequence[EncodedItem]],
    manifest: Manifest,
    embedded: Mapping[str, bytes],
) -> None:
    """Write all files aside, then rename them; after a kill, writing again finishes it."""
    contents: dict[Path, Iterable[bytes]] = {folder / path: [content] for path, content in embedded.items()}
    contents |= {folder / name / _ITEMS_FILE: json_array(rows[name]) for name in SPLIT_NAMES}
    contents[folder / MANIFEST_FILE] = [manifest.model_dump_json(indent=2).encode(), b"\n"]
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}.tmp") for path in contents}
    try:
        if foreign := next(_foreign_files(folder, manifest), None):
            raise UserError(
                f"{foreign} is in the way: Branchwork did not write it, or it was edited since; "
                "move it or choose another folder"
            )
        for path, chunks in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafts[path].open("wb") as file:
                file.writelines(chunks)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise UserError(f"cannot write the split to {folder}: {error.strerror}") from None
    finally:
        for draft in filter(os.path.exists, drafts.values()):
            draft.unlink()


def _foreign_files(folder: Path, manifest: Manifest) -> Iterator[Path]:
    """Files that the split would replace, or that would be read back as a part of it."""
    known = set(manifest.items_sha256.values())
    if (earlier := folder / MANIFEST_FILE).exists():
        try:
            known.update(Manifest.model_validate_json(earlier.read_bytes()).items_sha256.values())
        except ValidationError:
            yield earlier
    ours = {folder / name / _ITEMS_FILE for name in SPLIT_NAMES}
    for split_dir in sorted(folder.glob("*/")):
        if split_dir.name.lower() in ALIASES:
            for path in sorted(split_dir.glob("[!.]*")):
                if path not in ours or _file_sha256(path) not in known:
                    yield path


def _file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
