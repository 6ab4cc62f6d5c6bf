"""The versions that have given a score, and which of them no longer match the code and the files."""

from dataclasses import dataclass, field

from branchwork.ledger.events import Changed


@dataclass
class Versions:
    """Runs that read different files have different versions, and compare as long as none is outdated."""

    code: str = ""
    """Names the present state of the code and the files."""
    scored: dict[str, None] = field(default_factory=dict)
    """In the order in which they last gave a score."""
    outdated: dict[str, int] = field(default_factory=dict)
    """The number of the change, from 1, that outdated each."""
    changes: int = 0
    first_after: dict[int, str] = field(default_factory=dict)
    """The first experiment that was scored after each change."""
    list_their_files: bool = True
    """False until a campaign of format 1 or 2 is taken up again, as those kept only a hash."""

    def open(self, code: str, format: int, *, is_first: bool) -> None:
        self.list_their_files = format >= 3
        if is_first or not self.list_their_files:
            self.code = code

    def add(self, version: str, experiment: str | None = None) -> None:
        """Note that `version` has scored `experiment`, or without one the final test."""
        if experiment or version:
            self.scored.pop(version, None)
            self.scored[version] = None
        if experiment and self.outdated and version not in self.outdated:
            self.first_after.setdefault(self.changes, experiment)

    def change(self, event: Changed) -> None:
        self.code, self.changes = event.code, self.changes + 1
        self.outdated = {version: self.outdated.get(version, self.changes) for version in event.outdated}

    def follow_code_hash(self, code: str) -> bool:
        """In formats 1 and 2, a score with another hash than the last is the change. True if this is one."""
        if not self.scored or (code in self.scored and code not in self.outdated):
            return False
        self.change(Changed(code=self.code, outdated=tuple(each for each in self.scored if each != code)))
        return True

    def number(self, version: str) -> int:
        """From 1, and the same for all versions between two changes."""
        return self.outdated.get(version, self.changes + 1)
