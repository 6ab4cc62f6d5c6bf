"""What a ledger can say. These models are the stored format: add optional fields, change none."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from branchwork.config.base import Stored
from branchwork.config.space import Params
from branchwork.ledger.stored_campaign import StoredCampaign

Status = Literal["accepted", "rejected", "failed", "stopped"]
Phase = Literal["grow", "merge"]
Purpose = Literal["search", "choose", "score"]
"""What a run is for: to guide the search, to choose among the finalists, or to give the winner's score."""
FinalTest = Literal["held-out", "validation", "none"]
"""What the winner is scored on at the end. `validation` is a workload that has no data set aside for it."""


class Estimate(Stored):
    """A mean and its 95% interval. There is no interval where the scores are too few to tell."""

    mean: float
    low: float | None = None
    high: float | None = None


class Baseline(Stored):
    score: Estimate
    gain: Estimate
    """The winner's gain over this baseline; above 0 is better, whatever the goal."""
    paired: bool = True
    """False if the two have different numbers of scores, so that the gain compares two means."""

    @model_serializer(mode="wrap")
    def _mark_only_the_unpaired(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key != "paired" or not value}


class Opened(Stored):
    """A driver took the campaign up, or a client created or changed a study, with these keys."""

    kind: Literal["opened"] = "opened"
    campaign: StoredCampaign
    splits: str | None = None
    counts: dict[str, int] = {}
    code: str = ""
    test: FinalTest | None = None
    """Format 1 does not say."""
    inherits: bool | None = None
    """Whether the workload says that it trains on from its parents; None if it does not say."""
    keep_baseline: bool = False
    """Whether the final test needs the first experiment's checkpoint. Formats 1 and 2 do not say."""
    fresh: bool = False
    """Nothing had succeeded, and the campaign starts over."""
    token: str | None = None
    """Names the request that raised the budget, so that its retry does not raise it again."""


class Proposed(Stored):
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
    """The version: a fingerprint of what could change the score."""
    rerun_of: str | None = None
    """The experiment that this runs again."""
    repeat: Purpose | None = None
    """Set if it runs again with a fresh seed, which makes it one of that experiment's runs.

    Without it, a rerun has the same seed. It shows whether a score can be reproduced, and changes nothing.
    """


class GivenUp(Stored):
    """A trial of a study will never be told. It has no result, and uses no budget."""

    kind: Literal["given-up"] = "given-up"
    id: str


class Stopped(Stored):
    """The decision to end an experiment early. Written before its stage is asked to end."""

    kind: Literal["stopped"] = "stopped"
    id: str
    step: float
    """Where its curve fell short."""
    value: float | None = None
    """Of `search.stop.metric` at that step. None stands for NaN or an infinity."""
    bar: float
    """The value that it needed to go on."""


class Recorded(Stored):
    kind: Literal["recorded"] = "recorded"
    id: str
    status: Status
    score: float | None = None
    count: int | None = None
    """How many scores the score is the mean of. Format 1 does not say."""
    gain: Estimate | None = None
    """Over the best of its trace at this moment, or for a rerun over the original. Above 0 is better."""
    paired: bool = True
    """False if the two have different numbers of scores, so that the gain compares two means."""
    metrics: dict[str, float] = {}
    read_parents: bool | None = None
    """Whether the workload read its parents' checkpoints; None if it had none, or that could not be seen."""
    error: str | None = None
    seconds: float = 0
    """How long the workload ran, over all its stages."""
    tokens: int = 0
    cost: float = 0
    out_of_budget: bool = False
    """Whether `budget.tokens` or `budget.cost` had no room for one of its calls to a model."""
    code: str = ""
    """The code that scored it, if that had changed since the proposal."""


class Chosen(Stored):
    """The winner. Written before the test runs, so that a crashed test still counts as one use of it."""

    kind: Literal["chosen"] = "chosen"
    winner: str
    scores: dict[str, float] = {}
    """The finalists' second validation, with a fresh seed. Empty if the workload cannot validate again."""
    code: str = ""
    """The code that gave those scores, and that runs the test."""
    tokens: int = 0
    cost: float = 0
    """What validating the finalists a second time has cost."""


class Tested(Stored):
    kind: Literal["tested"] = "tested"
    winner: str
    score: Estimate
    baselines: dict[str, Baseline] = {}
    metrics: dict[str, float] = {}
    tokens: int = 0
    cost: float = 0


class Freed(Stored):
    """Checkpoints that the `keep` key had deleted."""

    kind: Literal["freed"] = "freed"
    experiments: tuple[str, ...]
    size: int
    """In bytes."""


class Closed(Stored):
    kind: Literal["closed"] = "closed"
    state: Literal["finished", "failed", "interrupted"]
    reason: str | None = None


Event = Annotated[
    Opened | Proposed | GivenUp | Stopped | Recorded | Chosen | Tested | Freed | Closed,
    Field(discriminator="kind"),
]


class Entry(Stored):
    format: int
    number: int
    time: datetime
    clock: float
    """Seconds that the campaign has run; time spent down is left out."""
    driver: int
    """The lease under which it was written; 0 in a study, whose writers hold none."""
    event: Event
