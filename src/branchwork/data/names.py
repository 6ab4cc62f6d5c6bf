"""The three splits, and the other names that data sets give them."""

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
        return ALIASES[name.lower()]
    except KeyError:
        raise UserError(f"{name!r} is not the name of a split; use {', '.join(ALIASES)}") from None
