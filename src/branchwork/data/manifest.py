"""`split_manifest.json`: how a split was made."""

from typing import Literal

from branchwork.config.base import Frozen
from branchwork.data.names import SplitName

MANIFEST_FILE = "split_manifest.json"


class Manifest(Frozen):
    """Enough to rebuild a split from its source. What does not apply to the method is None."""

    version: Literal[1] = 1
    method: Literal["shuffle", "hash", "given"]
    ratio: str | None = None
    seed: int | None = None
    group: str | None = None
    source: str | None = None
    source_sha256: str | None = None
    counts: dict[SplitName, int]
    items_sha256: dict[SplitName, str]
    """The hash of each `items.json`, which tells an untouched file from one a user has edited."""
