"""`split_manifest.json`: how a split was made."""

from typing import Any, Literal

from branchwork.config.base import Frozen
from branchwork.data.names import SplitName

MANIFEST_FILE = "split_manifest.json"


class Manifest(Frozen):
    """Enough to rebuild a split from its source. What does not apply to the method is None."""

    version: Literal[1] = 1
    method: Literal["shuffle", "hash", "order", "given"]
    ratio: str | None = None
    seed: int | None = None
    group: str | None = None
    order: str | None = None
    stratify: str | None = None
    val_share: float | None = None
    """For data that came without val: the share of train that `method` cut for it."""
    overlap: Literal["keep", "drop"] | None = None
    reading: dict[str, Any] | None = None
    """The options with which the files were read, such as `header`."""
    source: str | None = None
    source_sha256: str | None = None
    counts: dict[SplitName, int]
    items_sha256: dict[SplitName, str]
    """The hash of each `items.json`, which tells an untouched file from one a user has edited."""
    data_dirs: dict[SplitName, str] | None = None
    """In a split folder: where the files that items name lie, relative to it or as an `s3://` URL."""
