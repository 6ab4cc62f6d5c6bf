"""Noticing that a workload ignores its parents, from what the ledger says of their children."""

from dataclasses import dataclass

from branchwork.search.events import Proposed, Recorded

REPEATS = 2
"""A child may score what its parent did by chance, so this many must."""


@dataclass
class ParentEvidence:
    children: int = 0
    """Those that have a score."""
    ignored: bool = False
    _used: bool = False
    _repeats: int = 0

    def add(self, child: Proposed, result: Recorded, parent: Proposed, parent_result: Recorded) -> None:
        """Take in a child that has a score. One sign that parents are used outweighs all others."""
        self.children += 1
        if result.read_parents is not None:
            self._used |= result.read_parents
        elif child.params == parent.params:
            self._used |= result.score != parent_result.score
            self._repeats += 1
        seems_ignored = self.ignored or result.read_parents is False or self._repeats >= REPEATS
        self.ignored = seems_ignored and not self._used
