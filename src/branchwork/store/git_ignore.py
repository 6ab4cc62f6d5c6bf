"""Keeping a folder store out of Git, without hiding any file of the user's."""

import re
from contextlib import suppress
from pathlib import Path

_CONTENT = b"# Written by Branchwork, so that Git ignores its store.\n*\n"
_OWN_NAME = re.compile(r"campaigns|splits|bundles|benchmarks|probe-\w+|\.branchwork-.*")
_OWN_FOLDER = r"(campaigns|splits)/[^/]+/"


def keep_out_of_git(root: Path, key: str) -> None:
    """Write a .gitignore that covers `key`, whose folder exists.

    It covers all of `root` if that is only a store, and else the folder of that campaign or split.
    """
    with suppress(OSError):  # the write of the key itself reports a full disk
        if (file := root / ".gitignore").exists() and file.read_bytes() == _CONTENT:
            return
        if _is_only_a_store(root) or (
            (own := re.match(_OWN_FOLDER, key)) and not (file := root / own[0] / ".gitignore").exists()
        ):
            _write(file)


def is_own_ignore_file(key: str) -> bool:
    """Whether `keep_out_of_git` may write a file at this path, which is then no key of the store."""
    return key.endswith(".gitignore") and bool(re.fullmatch(rf"({_OWN_FOLDER})?\.gitignore", key))


def _is_only_a_store(root: Path) -> bool:
    """The folder that the user works in is never only a store, even while it is empty."""
    return (
        not Path.cwd().is_relative_to(root.resolve())
        and all(_OWN_NAME.fullmatch(path.name) for path in root.iterdir())
        and all(path.is_dir() for part in ("campaigns", "splits") for path in root.glob(f"{part}/*"))
    )


def _write(file: Path) -> None:
    try:
        file.write_bytes(_CONTENT)
    except OSError:
        file.unlink(missing_ok=True)  # an empty one would be taken for the user's
        raise
