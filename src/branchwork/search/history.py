"""The ledger folded into the state that decisions need. Each entry costs constant time."""

from dataclasses import dataclass
from heapq import nlargest
from typing import Any

from branchwork.config.campaign import Campaign
from branchwork.config.space import Params
from branchwork.errors import UserError
from branchwork.search.events import Chosen, Closed, Entry, Opened, Proposed, Recorded, Tested

RESTART_AFTER = 5
"""Failures in a row after which a trace starts again with no parent."""


@dataclass(frozen=True, slots=True)
class Experiment:
    """A recorded experiment."""

    proposal: Proposed
    result: Recorded
    merit: float | None
    """The score, signed so that higher is better; None if it failed."""
    depth: int
    """How many ancestors it has along first parents."""
    started: float
    ended: float

    @property
    def id(self) -> str:
        return self.proposal.id

    def row(self) -> dict[str, Any]:
        """Its line in `branchwork ledger --json`."""
        asked = self.proposal.model_dump(mode="json", exclude={"kind", "token"})
        return asked | self.result.model_dump(mode="json", exclude={"kind"})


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
    """The best accepted experiment since the trace last started: the next parent."""
    best: Experiment | None = None
    """The best accepted experiment it ever had."""


class History:
    def __init__(self) -> None:
        self.last: Entry | None = None
        self.numbered = 0
        """Ids handed out, those from before a fresh start too, so that none is used twice."""
        self.tokens: set[str] = set()
        self._start_over(clock=0.0)

    def _start_over(self, clock: float) -> None:
        self._opened: Opened | None = None
        self.closed: Closed | None = None
        self.proposals: dict[str, Proposed] = {}
        self.in_flight: dict[str, float] = {}
        """When each unrecorded experiment was proposed, on the campaign's clock."""
        self.experiments: dict[str, Experiment] = {}
        """In record order."""
        self.traces: dict[int, Trace] = {}
        self.best: Experiment | None = None
        self.chosen: Chosen | None = None
        self.looks: set[str] = set()
        """Every winner that was sent to the test split."""
        self.tests: dict[str, Tested] = {}
        self._start_round(clock)

    def _start_round(self, clock: float) -> None:
        """A round is a campaign's first budget, or one that was added after it had finished."""
        self.round_start = (len(self.proposals), clock)
        self.merges = 0

    @property
    def exists(self) -> bool:
        return self._opened is not None

    @property
    def opened(self) -> Opened:
        assert self._opened is not None, "a ledger starts with an Opened entry"
        return self._opened

    @property
    def campaign(self) -> Campaign:
        return self.opened.campaign

    @property
    def clock(self) -> float:
        return self.last.clock if self.last else 0.0

    @property
    def finished(self) -> bool:
        return self.closed is not None and self.closed.state == "finished"

    @property
    def test(self) -> Tested | None:
        """The current winner's result on the test split."""
        return self.tests.get(self.chosen.winner) if self.chosen else None

    def proposal(self, id: str) -> Proposed:
        """For an id that a person typed."""
        if id not in self.proposals:
            ids = list(self.proposals)
            known = f"they run from {ids[0]} to {ids[-1]}" if ids else "it has none yet"
            raise UserError(f"the campaign has no experiment {id!r}; {known}")
        return self.proposals[id]

    def merit(self, score: float) -> float:
        return score if self.campaign.goal == "maximize" else -score

    def top(self, count: int) -> list[Experiment]:
        """The best by score, accepted or not; the earlier wins a tie."""
        successes = (experiment for experiment in self.experiments.values() if experiment.merit is not None)
        return nlargest(count, successes, key=by_merit)

    def apply(self, entry: Entry) -> None:
        match event := entry.event:
            case Opened():
                self._open(event, entry.clock)
            case Proposed():
                self._propose(event, entry.clock)
            case Recorded():
                self._record(event, entry.clock)
            case Chosen():
                self.chosen = event
                self.looks.add(event.winner)
            case Tested():
                self.tests[event.winner] = event
            case Closed():
                self.closed = event
        if isinstance(event, Opened | Proposed) and event.token:
            self.tokens.add(event.token)
        self.last = entry

    def _open(self, event: Opened, clock: float) -> None:
        if event.fresh:
            self._start_over(clock)
        elif self.finished:
            self._start_round(clock)
        self._opened, self.closed = event, None

    def _propose(self, proposal: Proposed, clock: float) -> None:
        self.numbered += 1
        self.proposals[proposal.id] = proposal
        self.in_flight[proposal.id] = clock
        self.merges += len(proposal.parents) > 1
        trace = self.traces.setdefault(proposal.trace, Trace(proposal.trace, proposal.params))
        trace.latest = proposal.params
        trace.proposed += 1
        trace.in_flight += 1

    def _record(self, result: Recorded, clock: float) -> None:
        proposal = self.proposals[result.id]
        experiment = self.experiments[result.id] = Experiment(
            proposal,
            result,
            merit=None if result.score is None else self.merit(result.score),
            depth=self.experiments[proposal.parents[0]].depth + 1 if proposal.parents else 0,
            started=self.in_flight.pop(result.id),
            ended=clock,
        )
        trace = self.traces[proposal.trace]
        trace.in_flight -= 1
        if result.status == "failed":
            trace.failures += 1
            if trace.failures >= RESTART_AFTER:
                trace.head = None
            return
        trace.failures = 0
        self.best = max(self.best or experiment, experiment, key=by_merit)
        if result.status == "accepted":
            trace.head = experiment
            trace.best = max(trace.best or experiment, experiment, key=by_merit)


def by_merit(experiment: Experiment | None) -> float:
    """A sort key under which the best is greatest, and a failure least."""
    return float("-inf") if experiment is None or experiment.merit is None else experiment.merit
