"""The fingerprint of an installed package: its version, and a hash of what its installer wrote."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

_IN_LIBRARY = re.compile(r"(.*/(?:site|dist)-packages)/([^/]+)")


def split_library(path: str) -> tuple[str, str] | None:
    """For a path in a folder of installed packages: that folder, and the name of its entry."""
    found = _IN_LIBRARY.match(path) if "-packages/" in path else None
    return (found[1], found[2]) if found else None


def import_name(entry: str) -> str:
    """Of `six.py`, `numpy`, `numpy.libs` or `_cffi_backend.cpython-311.so`."""
    return entry.partition(".")[0]


def installed_in(folder: str) -> Mapping[str, str]:
    """The fingerprints of the packages that an installer has put in `folder`, by their import names."""
    try:
        return _index(folder, os.stat(folder).st_mtime_ns)  # any installation makes a new entry there
    except (OSError, ValueError):
        return {}


@lru_cache(maxsize=32)
def _index(folder: str, _changed: int) -> dict[str, str]:
    versions: dict[str, set[str]] = defaultdict(set)
    lines: dict[str, list[str]] = defaultdict(list)
    for info in Path(folder).glob("*-info"):
        version = "".join(info.stem.split("-")[1:2])
        for entry, owned in _owned(info):
            versions[import_name(entry)].add(version)
            lines[import_name(entry)] += owned
    return {
        name: f"{'+'.join(sorted(versions[name]))} "
        + hashlib.sha256("\n".join(sorted(lines[name])).encode()).hexdigest()[:12]
        for name in versions
    }


def _owned(info: Path) -> Iterator[tuple[str, list[str]]]:
    """Each entry that a distribution owns, with its lines of RECORD. Debian's list only the names."""
    by_entry: dict[str, list[str]] = defaultdict(list)
    for line in _lines(info / "RECORD"):
        if ".pyc," not in line:
            by_entry[line.partition("/")[0].partition(",")[0].lstrip('"')].append(line)
    if not by_entry and info.suffix in (".egg-info", ".dist-info"):
        by_entry = {name: [] for name in _lines(info / "top_level.txt")}
    return (
        (entry, owned) for entry, owned in by_entry.items() if not entry.endswith(("-info", "..", ".pth"))
    )


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:
        return []
