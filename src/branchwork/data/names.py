"""The three splits, and the other names that data sets give them."""

from collections.abc import Iterable
from typing import Literal

from branchwork.errors import UserError

SplitName = Literal["train", "val", "test"]
SPLIT_NAMES: tuple[SplitName, ...] = ("train", "val", "test")

ALIASES: dict[str, SplitName] = {
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "valid_seen": "val",
    "selection": "val",
    "dev": "val",
    "test": "test",
    "valid_unseen": "test",
}


def split_name(name: str) -> SplitName:
    """The split that `name` stands for, in any letter case."""
    try:
        return ALIASES[str(name).lower()]
    except KeyError:
        raise UserError(f"{name!r} is not the name of a split; use {', '.join(ALIASES)}") from None


def by_split(names: Iterable[str]) -> dict[SplitName, str]:
    """Which of `names` stands for each split. Two names for one split are refused."""
    found: dict[SplitName, str] = {}
    for name in names:
        split = split_name(name)
        if found.setdefault(split, name) != name:
            raise UserError(f"both {found[split]!r} and {name!r} mean {split}; keep one of them")
    return found
