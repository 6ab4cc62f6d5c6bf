"""Items that data which came split has in two of its splits."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from logging import getLogger

from branchwork.config.data import Overlap
from branchwork.data.items import EncodedItem
from branchwork.data.names import SPLIT_NAMES, SplitName
from branchwork.errors import UserError


def settle_overlap(
    rows: Mapping[SplitName, Sequence[EncodedItem]], overlap: Overlap, group: str | None
) -> dict[SplitName, Sequence[EncodedItem]]:
    """Refuse such items, keep them, or drop them from the earlier split, so that test stays as published."""
    settled = dict(rows)
    for first, second in combinations([name for name in SPLIT_NAMES if name in rows], 2):
        taken = {row.group for row in settled[first]}
        if not (shared := {row.group: row for row in settled[second] if row.group in taken}):
            continue
        noun = "item" if group is None else f"{group!r} group"
        subject = f"1 {noun} is" if len(shared) == 1 else f"{len(shared)} {noun}s are"
        finding = f"{subject} in both {first} and {second}"
        if overlap == "refuse":
            example = next(iter(shared.values())).line.decode()
            shown = example if len(example) <= 120 else f"{example[:117]}..."
            raise UserError(
                f"{finding}, for example {shown}; set the overlap option to drop, which removes such rows "
                f"from {first}, or to keep if they are equal by chance"
            )
        if overlap == "drop":
            settled[first] = [row for row in settled[first] if row.group not in shared]
        getLogger(__name__).warning(
            "%s; %s", finding, f"dropped from {first}" if overlap == "drop" else "kept"
        )
    return settled
