"""A recorded experiment, and the state of one trace."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from branchwork.config.space import Params
from branchwork.search.events import Proposed, Recorded


@dataclass(frozen=True, slots=True)
class Experiment:
    """A recorded experiment."""

    proposal: Proposed
    result: Recorded
    merit: float | None
    """The score, signed so that higher is better; None if it failed or was stopped."""
    depth: int
    """How many ancestors it has along first parents."""
    started: float
    ended: float

    @property
    def id(self) -> str:
        return self.proposal.id

    @property
    def code(self) -> str:
        """A hash of the code that scored it."""
        return self.result.code or self.proposal.code

    def row(self) -> dict[str, Any]:
        """Its line in `branchwork ledger --json`."""
        asked = self.proposal.model_dump(mode="json", exclude={"kind", "token"})
        return asked | self.result.model_dump(mode="json", exclude={"kind"}) | {"code": self.code}


@dataclass(slots=True)
class Trace:
    id: int
    latest: Params
    """The params of its newest proposal."""
    proposed: int = 0
    in_flight: int = 0
    failures: int = 0
    """Failures since its last success."""
    head: Experiment | None = None
    """The best accepted experiment since the trace last started."""
    best: Experiment | None = None
    """The best accepted experiment it ever had."""
    since_head: int = 0
    """How many were recorded after its head."""
    first_merit: float = float("-inf")
    """That of its first head."""
    recent: deque[Experiment] = field(default_factory=lambda: deque(maxlen=4))
    """Its newest records, oldest first."""


def by_merit(experiment: Experiment | None) -> float:
    """A sort key under which the best is greatest, and a failure least."""
    return float("-inf") if experiment is None or experiment.merit is None else experiment.merit
