"""What a ledger can say. These models are the stored format: add optional fields, change none."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from branchwork.config.base import Frozen
from branchwork.config.campaign import Campaign
from branchwork.config.space import Params

FORMAT = 1

Status = Literal["accepted", "rejected", "failed"]
Phase = Literal["grow", "merge"]


class Estimate(Frozen):
    """A mean and its 95% bootstrap interval, which a single number does not have."""

    mean: float
    low: float | None = None
    high: float | None = None


class Baseline(Frozen):
    score: Estimate
    gain: Estimate
    """The winner's paired gain over this baseline; above 0 is better, whatever the goal."""


class Opened(Frozen):
    """A driver took the campaign up, with this file."""

    kind: Literal["opened"] = "opened"
    campaign: Campaign
    splits: str | None = None
    counts: dict[str, int] = {}
    code: str = ""
    fresh: bool = False
    """Nothing had succeeded, and the campaign starts over."""
    token: str | None = None
    """Names the request that raised the budget, so that its retry does not raise it again."""


class Proposed(Frozen):
    kind: Literal["proposed"] = "proposed"
    id: str
    trace: int
    parents: tuple[str, ...] = ()
    params: Params
    seed: int
    phase: Phase = "grow"
    source: str
    """Who chose the params: an agent, a person or a rerun."""
    token: str | None = None
    """Names the inbox entry or the request that this answers, so that it is answered once."""
    code: str = ""


class Recorded(Frozen):
    kind: Literal["recorded"] = "recorded"
    id: str
    status: Status
    score: float | None = None
    gain: Estimate | None = None
    """The paired gain over the best of its trace at this moment; above 0 is better, whatever the goal."""
    error: str | None = None
    seconds: float = 0
    """How long the workload ran, training and evaluating."""


class Chosen(Frozen):
    """The finalists' scores on validation with a fresh seed. Written before the test, so it is the look."""

    kind: Literal["chosen"] = "chosen"
    winner: str
    scores: dict[str, float]


class Tested(Frozen):
    kind: Literal["tested"] = "tested"
    winner: str
    score: Estimate
    baselines: dict[str, Baseline] = {}


class Closed(Frozen):
    kind: Literal["closed"] = "closed"
    state: Literal["finished", "failed", "interrupted"]
    reason: str | None = None


Event = Annotated[Opened | Proposed | Recorded | Chosen | Tested | Closed, Field(discriminator="kind")]


class Entry(Frozen):
    format: int = FORMAT
    number: int
    time: datetime
    clock: float
    """Seconds that the campaign has run; time spent down is left out."""
    driver: int
    """The lease under which it was written."""
    event: Event
