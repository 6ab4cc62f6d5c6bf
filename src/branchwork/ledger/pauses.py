"""Which stopped experiments have kept their `resume` folders, and whether the workload goes on from those."""

from dataclasses import dataclass, field

from branchwork.ledger.events import Proposed, Recorded

_STARTS_OVER = 2
"""One run may have been stopped before its first save, so this many must start over to show a habit."""


@dataclass
class Pauses:
    """Under one version of the workload."""

    kept: set[str] = field(default_factory=set)
    """The stopped experiments whose `resume` folders are kept, and may still be used."""
    has_resumed: bool = False
    """Whether any run has gone on from the `resume` folder of a stopped one."""
    started_over: int = 0
    """How many runs were given such a folder, and trained from the start all the same."""

    @property
    def can_resume(self) -> bool:
        """False if the workload writes to `resume`, but has always started over when it was given that."""
        return self.has_resumed or self.started_over < _STARTS_OVER

    def add(self, proposal: Proposed, result: Recorded, code: str) -> None:
        """Take in a recorded experiment. `code` is the workload's present version."""
        self.kept -= {proposal.continues}
        if result.paused and proposal.code == code:
            self.kept.add(result.id)
        if result.steps_taken_over is not None and result.steps:
            self.has_resumed |= result.steps_taken_over > 0
            self.started_over += not result.steps_taken_over
        if not self.can_resume:
            self.kept.clear()
