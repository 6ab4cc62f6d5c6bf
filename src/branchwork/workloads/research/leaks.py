"""Ways in which the files that items name could give a candidate the answers."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from branchwork.data.item_files import ItemFiles
from branchwork.data.names import SPLIT_NAMES
from branchwork.errors import StoreError, UserError
from branchwork.ledger.view import CampaignView
from branchwork.store.layout import split_key

_FILE_NAME = re.compile(r"[^\n]+\.[A-Za-z][A-Za-z0-9]{1,4}")


def item_files_within(folder: Path, view: CampaignView, data_dir: Path | None) -> set[Path]:
    """The files and folders in the campaign's `folder` that hold a file which an item of any split names.

    Raises:
        StoreError: A stored split is missing.
    """
    data, digest = view.history.campaign.data, view.history.opened.splits
    if data is None or digest is None:
        return set()
    # On another machine `data_dir` is a copy, and the bundle may hold the originals.
    places = [data_dir, (folder / data.path).parent if data.path and not data.data_dir else None]
    roots = {root for place in places if place and (root := place.resolve()).is_relative_to(folder)}
    found: set[Path] = set()
    for split in SPLIT_NAMES if roots else ():
        if (stored := view.store.get(key := split_key(digest, split))) is None:
            raise StoreError(f"the split {view.url}/{key} is missing")
        for root in roots:
            named = ItemFiles(str(root)).named_by(map(json.loads, stored.splitlines()))
            found |= {root / name.partition("/")[0] for name in named}
    return found


def refuse_labels_in_paths(items: Sequence[dict[str, Any]], hidden: Sequence[str]) -> None:
    """Raises a UserError if every item's file is named after a hidden value, as in `cat/1.png`."""
    for field in hidden:
        labelled = [item for item in items if item.get(field) not in (None, "")]
        if len({str(item[field]) for item in labelled}) < 2:
            continue
        for other, example in labelled[0].items():
            if other not in hidden and all(_spells(item.get(other), item[field]) for item in labelled):
                raise UserError(
                    f"workload.hidden: a candidate could read {field!r} from the path in {other!r}, such as "
                    f"{example}; give the files and their folders names that do not tell it"
                )


def _spells(path: Any, label: Any) -> bool:
    if not isinstance(path, str) or not _FILE_NAME.fullmatch(path):
        return False
    return bool(re.search(rf"(?<![^\W_]){re.escape(str(label))}(?![^\W_])", path, re.IGNORECASE))
