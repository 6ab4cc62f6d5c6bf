"""How long a campaign's trainings are, in steps and in seconds, as far as its records show."""

from collections import deque
from dataclasses import dataclass, field

from branchwork.ledger.events import Recorded

_RECENT = 20
"""Only the latest trainings count, since their length may change with the code or the search."""


@dataclass
class Trainings:
    """A whole training is one that ran to its end. Every method takes constant time."""

    step_curves: frozenset[str] = frozenset()
    """The names of the curves by which steps are counted."""
    lengths: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT))
    """The steps of the latest whole trainings that reported any."""
    durations: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT))
    """How long the latest whole trainings were in flight."""
    seconds: float = 0
    """How long all recorded experiments were in flight, added up."""
    runs_without_steps: int = 0
    """How many of the latest runs in a row have reported no step, since the campaign was last opened."""
    succeeded_without_steps: bool = False
    """Whether one of those has a score."""

    @property
    def have_no_curves(self) -> bool:
        """Whether a run has succeeded without a curve, and none has succeeded with one."""
        return self.succeeded_without_steps and not self.lengths

    def add_run(self, result: Recorded, earlier_steps: float = 0) -> None:
        """Take in an experiment or a repeat. `earlier_steps` are those of the experiments it continues."""
        self.step_curves |= {*result.step_curves}
        if result.steps:
            self.forget_missing_steps()
        else:
            self.runs_without_steps += 1
            self.succeeded_without_steps |= result.score is not None
        if result.score is not None and result.steps + earlier_steps:
            self.lengths.append(result.steps + earlier_steps)

    def add_time(self, result: Recorded, seconds: float, earlier_seconds: float = 0) -> None:
        """Take in how long an experiment was in flight, and those that it continues."""
        self.seconds += seconds
        if result.score is not None:
            self.durations.append(seconds + earlier_seconds)

    def forget_missing_steps(self) -> None:
        self.runs_without_steps, self.succeeded_without_steps = 0, False
