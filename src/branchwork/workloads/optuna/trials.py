"""The experiments of any campaign as Optuna's trials."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from branchwork.config.asked import CONSTRAINT_PREFIX
from branchwork.config.space import Choice, Range
from branchwork.ledger.events import Entry, GivenUp, Proposed, Recorded
from branchwork.ledger.experiments import Experiment, by_merit
from branchwork.ledger.history import History
from branchwork.ledger.learned_space import covering
from branchwork.ledger.log import Ledger
from branchwork.ledger.runs import files_of
from branchwork.report.curves import in_order_of_interest
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys
from branchwork.store.mirror import file_key
from branchwork.store.progress import Curves, experiment_curves
from branchwork.store.requests import is_remote
from branchwork.workloads.optuna.distributions import distribution_of, optuna_value
from branchwork.workloads.optuna.records import CONSTRAINTS_KEY, RECORD_FILE, TrialRecord

ORIGIN_KEY = "branchwork:experiment"
"""The system attribute that names a trial's experiment, and when its campaign began."""
_FETCHES_AT_ONCE = 16
_Use = tuple[Range | Choice, Any]
"""The dimension that a parameter had in one experiment, and its value."""


class TimedHistory(History):
    """Also keeps the local time at which each experiment was proposed and recorded."""

    def __init__(self) -> None:
        super().__init__()
        self.started: dict[str, datetime] = {}
        self.ended: dict[str, datetime] = {}

    def apply(self, entry: Entry) -> None:
        super().apply(entry)
        if isinstance(entry.event, Proposed | Recorded | GivenUp):
            times = self.started if isinstance(entry.event, Proposed) else self.ended
            times[entry.event.id] = entry.time.astimezone().replace(tzinfo=None)


def origin_of(history: History, id: str) -> str:
    """What tells this experiment from those of all other campaigns."""
    return f"{history.campaign.name} {id} {history.began_at.isoformat()}"


def is_from(history: History, trial: FrozenTrial) -> bool:
    """Whether `trial` is the copy of one of this campaign's experiments."""
    origin = str(trial.system_attrs.get(ORIGIN_KEY))
    return origin.count(" ") == 2 and origin == origin_of(history, origin.split(" ")[1])


class CampaignTrials:
    """A campaign as it is in the store. Trial N is the experiment that was proposed after N others."""

    def __init__(self, store: Store, name: str, *, until: str | None = None) -> None:
        """With `until`, the campaign as it was when that experiment was proposed, and without it.

        Raises:
            UserError: There is no such campaign.
            StoreError: The store is unreachable or damaged.
        """
        ledger = Ledger(store, name)
        ledger.history = self.history = TimedHistory()
        if not ledger.read(packed=True, until=until).history.exists:
            Ledger.of(store, name)  # raises, with the names that there are
        self._store, self._keys = store, CampaignKeys(name)
        ids = [id for id in self.history.proposals if id != until]
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            stored = list((pool.map if is_remote(store) else map)(self._fetch, ids))
        curve = self._main_curve(name for each in stored if isinstance(each, dict) for name in each)
        self._records = {
            id: each if isinstance(each, TrialRecord) else _record_of(each, curve)
            for id, each in zip(ids, stored, strict=True)
        }

    @property
    def study_attrs(self) -> dict[str, Any]:
        """The user attributes of a study that was taken in, and those that trials have set on theirs."""
        first = TrialRecord.load(self._store, f"{self._keys.root}/{RECORD_FILE}") or TrialRecord()
        return {key: v for each in (first, *self._records.values()) for key, v in each.study_attrs.items()}

    def trials(self, *, as_text: bool = False, only_current: bool = False) -> list[FrozenTrial]:
        """One for each experiment.

        Args:
            as_text: As for `optuna_value`.
            only_current: Show a trial from before a change as failed, so that no pruner compares with it.
        """
        history, trials, distributions = self.history, [], self._distributions(as_text=as_text)
        outranking = self._ruled_out_but_ahead()
        for number, (id, record) in enumerate(self._records.items()):
            params, (state, values) = history.proposals[id].params, self._outcome(id)
            if only_current and state.is_finished() and not self._is_current(id):
                state, values = TrialState.FAIL, None
            experiment = history.experiments.get(id)
            metrics = experiment.result.metrics if experiment and id not in history.learned.ranges else {}
            system_attrs = record.system_attrs | {ORIGIN_KEY: origin_of(history, id)}
            if experiment and experiment.result.error:
                system_attrs["fail_reason"] = experiment.result.error
            if experiment and state == TrialState.COMPLETE:
                system_attrs |= self._constraints(experiment, record, outranking)
            trials.append(
                FrozenTrial(
                    number=number,
                    trial_id=number,
                    state=state,
                    value=None,
                    values=values,
                    datetime_start=record.started or history.started[id],
                    datetime_complete=record.ended or history.ended.get(id),
                    params={name: optuna_value(params[name], as_text=as_text) for name in params},
                    distributions=distributions[id],
                    user_attrs=metrics | record.user_attrs,
                    system_attrs=system_attrs,
                    intermediate_values=record.intermediate_values,
                )
            )
        return trials

    def _fetch(self, id: str) -> TrialRecord | Curves:
        run = files_of(self.history, id)
        if not self.history.campaign.learns_space or (record := self._load(run)) is None:
            return experiment_curves(self._store, self._keys.name, run)
        if run == id or (first := self._load(id)) is None:
            return record
        # It was run again after a change.
        return record.replace(
            user_attrs=first.user_attrs | record.user_attrs, started=first.started, ended=first.ended
        )

    def _load(self, run: str) -> TrialRecord | None:
        return TrialRecord.load(self._store, file_key(self._keys.stage(run, "train").artifacts, RECORD_FILE))

    def _main_curve(self, names: Iterable[str]) -> str:
        """Optuna has one curve to a trial: the score's, or else the first that the campaign names or has."""
        return next(iter(in_order_of_interest(self.history, names)), "")

    def _is_current(self, id: str) -> bool:
        experiment, history = self.history.experiments.get(id), self.history
        if experiment and experiment.merit is not None:
            return experiment.is_current
        return history.proposals[id].code == history.versions.code

    def _outcome(self, id: str) -> tuple[TrialState, list[float] | None]:
        history = self.history
        if id in history.in_flight:
            return TrialState.RUNNING, None
        objectives, experiment = history.campaign.objectives, history.experiments.get(id)
        if experiment and experiment.result.status == "stopped":
            stop, rule = history.stops[id], history.campaign.stopping
            is_of_the_score = rule is None or rule.metric == history.campaign.workload.score_name
            has_value = is_of_the_score and not objectives and stop.value is not None
            return TrialState.PRUNED, [stop.value or 0.0] if has_value else None
        if not experiment or experiment.score is None or objectives.keys() - experiment.result.metrics.keys():
            return TrialState.FAIL, None
        return TrialState.COMPLETE, [
            experiment.score,
            *map(experiment.result.metrics.__getitem__, objectives),
        ]

    def _ruled_out_but_ahead(self) -> set[str]:
        """Those that score higher than the best, but from before a change or on fewer items."""
        history = self.history
        if (best := history.best) is None:
            return set()
        return {
            each.id
            for each in history.experiments.values()
            if by_merit(each) > by_merit(best)
            and (history.is_short(each) or each.outdated_by != best.outdated_by)
        }

    def _constraints(
        self, experiment: Experiment, record: TrialRecord, outranking: set[str]
    ) -> dict[str, Any]:
        """What keeps Optuna from calling a trial the best that cannot win here, after its own constraints."""
        metrics = experiment.result.metrics
        excess = [
            max(limit.excess(metrics[name])) if name in metrics else 1.0
            for name, limit in self.history.campaign.constraints.items()
            if not name.startswith(CONSTRAINT_PREFIX)
        ]
        excess += [float(experiment.id in outranking)] if outranking else []
        return (
            {CONSTRAINTS_KEY: [*(record.system_attrs.get(CONSTRAINTS_KEY) or ()), *excess]} if excess else {}
        )

    def _distributions(self, *, as_text: bool) -> dict[str, dict[str, BaseDistribution]]:
        """By experiment, one that holds each of its params."""
        history, found = self.history, {id: dict[str, BaseDistribution]() for id in self._records}
        uses: dict[str, dict[str, _Use]] = defaultdict(dict)
        for id in self._records:
            ranges = history.learned.ranges.get(id, history.campaign.space)
            for name, value in history.proposals[id].params.items():
                uses[name][id] = _holding(ranges.get(name), value), value
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of choices that are tuples
            for name, by_experiment in uses.items():
                dimensions = _compatible([*by_experiment.values()])
                for id, distribution in zip(by_experiment, _distributions(dimensions, as_text), strict=True):
                    found[id][name] = distribution
        return found


def _holding(dimension: Range | Choice | None, value: Any) -> Range | Choice:
    """`dimension`, made wide enough for a value from before the space changed."""
    if dimension and dimension.contains(value):
        return dimension
    alone = Choice(choices=(value,))
    return covering([dimension, alone]) if dimension else alone


def _compatible(uses: list[_Use]) -> list[Range | Choice]:
    """In one study, Optuna lets a parameter's bounds differ, but not its kind, its scale or its choices."""
    shared = covering([*{id(dimension): dimension for dimension, _ in uses}.values()])
    if not all(shared.contains(value) for _, value in uses):  # it has been both a number and text
        shared = covering([Choice(choices=(value,)) for _, value in uses])
    if isinstance(shared, Choice):
        return [shared] * len(uses)
    kind = shared.type, shared.log
    return [own if isinstance(own, Range) and (own.type, own.log) == kind else shared for own, _ in uses]


def _distributions(dimensions: list[Range | Choice], as_text: bool) -> list[BaseDistribution]:
    """Most experiments share one dimension, which is converted once."""
    distinct = {id(each): each for each in dimensions}
    converted = {key: distribution_of(each, as_text=as_text) for key, each in distinct.items()}
    return [converted[id(each)] for each in dimensions]


def _record_of(curves: Mapping[str, Mapping[float, float | None]], name: str) -> TrialRecord:
    """Optuna's steps are whole numbers, so a point within an epoch counts toward that epoch's end."""
    points = curves.get(name, {}).items()
    values = {math.ceil(step): math.nan if value is None else value for step, value in points if step >= 0}
    return TrialRecord(intermediate_values=values)
