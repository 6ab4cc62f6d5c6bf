"""The interface of a search: given a read-only view of the campaign, say what runs next."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Protocol

from branchwork.config.space import Params
from branchwork.ledger.events import Phase, Proposed
from branchwork.ledger.experiments import Experiment, Trace
from branchwork.ledger.history import History
from branchwork.runtime.seeds import derive_seed
from branchwork.search.budget import has_room, has_time, training_length
from branchwork.search.confirming import awaited_traces
from branchwork.search.repeats import next_id
from branchwork.search.reserve import search_limits

ScoresOf = Callable[[str], Sequence[float]]
"""Fetches the score of each validation item, for the experiment with that id."""


@dataclass(frozen=True, kw_only=True)
class _NewExperiment:
    params: Params = field(default_factory=dict)
    """Values that the experiment must have. The campaign's agent chooses the others."""
    phase: Phase = "grow"
    """The part of the budget that the ledger lists it under."""


@dataclass(frozen=True)
class Root(_NewExperiment):
    """An experiment with no parent."""

    trace: int | None = None
    """By default it starts a new one."""


@dataclass(frozen=True)
class Child(_NewExperiment):
    """An experiment that starts from the checkpoint of `parent`, an id, and joins its trace."""

    parent: str


@dataclass(frozen=True)
class Merge(_NewExperiment):
    """An experiment that starts from two checkpoints, and joins the trace of the `better` one."""

    better: str
    other: str


@dataclass(frozen=True)
class Repeat:
    """Another run of `experiment`, an id, with a fresh seed. It is not counted in `budget.experiments`."""

    experiment: str


Decision = Root | Child | Merge | Repeat | None
"""None means nothing yet. If nothing is in flight either, the search ends."""


class SearchView:
    """A campaign at the moment of one decision. All that it gives is read-only."""

    def __init__(self, history: History, clock: float, scores_of: ScoresOf) -> None:
        self._history, self._scores_of = history, scores_of
        self.campaign = history.campaign
        self.clock = clock
        """Seconds that the campaign has run."""
        decision = (
            f"{next_id(history)}+{history.usage.repeats}" if history.usage.repeats else next_id(history)
        )
        self.seed = derive_seed(history.campaign.seed, "scheduler", decision)
        """For any random choice in this decision."""
        self.usage = history.usage
        """How much of the budget is used: `experiments`, `repeats`, `steps`, `tokens` and `cost`."""
        self.spendable = search_limits(history, history.campaign.budget)
        """Under "tokens" and "cost", if the budget has them: its limit, less the final test's reserve."""
        self.has_room = has_room(history, history.campaign.budget, clock)
        """Whether the budget allows another experiment. If not, only a `Repeat` is carried out."""
        self.training_length = training_length(history)
        """The mean steps of a run that trains to its end. None until one has reported any."""
        self.experiments: Mapping[str, Experiment] = MappingProxyType(history.experiments)
        """The recorded ones by id, in record order."""
        self.in_flight: tuple[Proposed, ...] = tuple(map(history.proposal, history.unfinished))
        """The experiments and the repeats that have no result yet. A repeat has `rerun_of`."""
        self.traces: Mapping[int, Trace] = MappingProxyType(history.traces)
        self.best = history.best
        self.original = history.original
        """The user's unedited work, if the workload's first experiment is that."""
        self.confirms_gains = history.confirms_gains
        """Whether a gain must hold on further seeds. An experiment's status is `pending` until then."""
        self.awaited_traces = awaited_traces(history)
        """Those in which a gain is being confirmed. No child starts in them until that is decided."""
        self.passes_parents = history.passes_parents
        """Whether a child is given its parent's checkpoint."""
        self.inherits = history.inherits
        """Whether it is given it, and has not been seen to ignore it."""
        self.inheritance_is_unknown = history.inheritance_is_unknown
        """Whether no child has shown that since the workload last changed."""

    def has_time_after(self, seconds: float) -> bool:
        """Whether `budget.time` would still let an experiment start, that many seconds from now."""
        return has_time(self._history, self.campaign.budget, self.clock + seconds)

    def can_win(self, experiment: Experiment) -> bool:
        """Whether it has a full score and keeps the constraints, and if `confirms_gains` was accepted."""
        return self._history.can_win(experiment)

    def can_build_on(self, experiment: Experiment) -> bool:
        """Whether it has a full score, keeps the constraints, and is no worse than the `original`.

        A gain that is not confirmed, or not yet, is not built on either.
        """
        return self._history.can_build_on(experiment)

    def is_pruned(self, experiment: Experiment) -> bool:
        """Whether its checkpoint has been pruned."""
        return experiment.id in self._history.freed

    def item_merits(self, id: str) -> list[float]:
        """The score of each validation item, signed so that higher is better. It may read the store."""
        return [self._history.merit(score) for score in self._scores_of(id)]


class Strategy(Protocol):
    """Built as `Class(**options)`, from the keys beside `kind` in `search.strategy`."""

    def decide(self, view: SearchView) -> Decision:
        """What runs next. Keep no state: a resumed campaign, or another process, must decide the same."""
