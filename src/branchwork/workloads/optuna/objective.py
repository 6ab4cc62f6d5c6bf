"""One call of an Optuna objective. It gets a real `optuna.Trial`, of a study that lives in its process.

The study's sampler hands out the experiment's params, and its storage passes on what the objective asks for
and reports. So Optuna's own checks, pruners and callbacks work as they do in Optuna.
"""

import copy
import math
import random
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.pruners import BasePruner, NopPruner
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from pydantic import JsonValue

from branchwork.config.asked import Asked
from branchwork.config.campaign import Goal
from branchwork.config.space import Choice, Range
from branchwork.errors import StopRun, UserError
from branchwork.runtime.drafts import replacing
from branchwork.runtime.seeds import derive_seed
from branchwork.store import open_store
from branchwork.workloads import reporting
from branchwork.workloads.optuna.distributions import dimension_of, given_value, stored_value
from branchwork.workloads.optuna.messages import quietly
from branchwork.workloads.optuna.records import (
    CONSTRAINTS_KEY,
    METRIC,
    RECORD_FILE,
    TrialRecord,
    answer_of,
    pruning_of,
)
from branchwork.workloads.optuna.trials import CampaignTrials
from branchwork.workloads.protocol import ASKED_FILE, TrainRequest


class CampaignPruner(BasePruner):
    """Answers `trial.should_prune()` with the decision of the campaign's `search.stop`."""

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        return reporting.should_stop()


@dataclass(frozen=True)
class ObjectiveCall:
    """Is sent to the process of each run, and called there with its request."""

    objective: Callable[[optuna.Trial], Any]
    directions: Sequence[Goal]
    objectives: Sequence[str]
    """The names of the values after the first."""
    pruner: BasePruner | None = None
    """By default Optuna's."""
    constraints_func: Callable[[FrozenTrial], Sequence[float]] | None = None
    stops_at_report: bool = False
    """Whether `search.stop` may end it at a `trial.report`, and not only through `trial.should_prune`."""

    def __call__(self, request: TrainRequest) -> dict[str, Any]:
        """The content of the run's result file.

        Raises:
            UserError: The trial was pruned, or returned a value that is not a finite number.
            StopRun: It returned another number of values than there are directions.
        """
        storage = _Storage(request, self.stops_at_report)
        study_id = storage.create_new_study([StudyDirection[each.upper()] for each in self.directions])
        # A run that confirms a score must reach its end.
        pruner = self.pruner if request.experiment == storage.experiment else NopPruner()
        study = _Study(storage.name, storage, _Sampler(request, storage), pruner)
        trial = optuna.Trial(study, trial_id := storage.create_new_trial(study_id))
        vars(trial).update(seed=request.seed, checkpoint=request.checkpoint)
        try:
            values = self._values(self.objective(trial))
            if self.constraints_func:
                ended = copy.copy(storage.get_trial(trial_id))
                ended.values = values
                limits = [float(each) for each in self.constraints_func(ended)]
                storage.set_trial_system_attr(trial_id, CONSTRAINTS_KEY, limits)
        except optuna.TrialPruned as pruned:
            storage.note(pruned=pruning_of(storage.get_trial(trial_id)))
            if reporting.is_stopped():
                raise reporting.StoppedEarly from None
            raise UserError(f"The trial was pruned. {pruned}".rstrip()) from None
        finally:
            storage.save_record(study_id, trial_id)
        return answer_of(storage.get_trial(trial_id), values, self.objectives)

    def _values(self, returned: Any) -> list[float]:
        is_several = isinstance(returned, Sequence) and not isinstance(returned, str)
        try:
            values = [float(each) for each in (returned if is_several else [returned])]
        except (TypeError, ValueError):
            raise UserError(
                f"the objective returned {returned!r:.80}, which is not a number or a tuple of numbers"
            ) from None
        if len(values) != len(self.directions):
            raise StopRun(
                f"the objective returned {returned!r:.60}, but the directions are {list(self.directions)}; "
                'give one for each value, as in directions=["maximize", "minimize"]'
                + ("; `objectives` names only the values after the first" if self.objectives else "")
            )
        for value, direction in zip(values, self.directions, strict=True):
            # Objectives rule out params in this way, which is no sign that they are broken.
            if value == (math.inf if direction == "minimize" else -math.inf):
                raise optuna.TrialPruned(f"It returned {value}.")
        return values


class _Sampler(optuna.samplers.BaseSampler):
    """Gives the proposed value, or the nearest one that is allowed. Draws one that was not proposed."""

    def __init__(self, request: TrainRequest, storage: "_Storage") -> None:
        self._params, self._seed, self._storage = request.params, request.seed, storage
        self._computed = request.campaign.computed if request.campaign else {}

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        dimension = dimension_of(param_distribution)
        self._storage.note_param(param_name, dimension, value := self._value(param_name, dimension))
        return given_value(param_distribution, value)

    def _value(self, name: str, dimension: Range | Choice) -> JsonValue:
        if name not in self._params:
            return dimension.from_unit(random.Random(derive_seed(self._seed, "param", name)).random())
        proposed = self._params[name]
        if isinstance(dimension, Range) and (searched := self._computed.get(name)):
            return dimension.from_unit(searched.to_unit(proposed))
        if dimension.contains(proposed):
            return dimension.check(proposed)
        if isinstance(dimension, Range) and isinstance(proposed, int | float):
            nearest = min(max(proposed, dimension.low), dimension.high)
            return dimension.value_at(dimension.index(nearest)) if dimension.size else float(nearest)
        # The same proposal must lead to the same run, since the agent is told the proposal.
        return dimension.from_unit(random.Random(f"{name} {proposed}").random())


class _Storage(optuna.storages.InMemoryStorage):
    """Holds the one running trial. The earlier ones are fetched only if something looks at them."""

    def __init__(self, request: TrainRequest, stops_at_report: bool) -> None:
        super().__init__()
        self._stops_at_report = stops_at_report
        assert request.campaign is not None, "a run of a campaign that learns its space gets its view"
        self._request, self._url, self._number = request, request.campaign.url, request.campaign.number
        self.name, self.experiment = request.campaign.name, request.campaign.rerun_of or request.experiment
        self._asked = Asked()
        self.note()

    def note(self, **changes: Any) -> None:
        """Written at once, so that a run which is killed still shows its params."""
        self._asked = self._asked.model_copy(update=changes)
        with replacing(self._request.checkpoint.with_name(ASKED_FILE)) as file:
            file.write_bytes(self._asked.model_dump_json().encode())

    def note_param(self, name: str, dimension: Range | Choice, value: JsonValue) -> None:
        self.note(params=self._asked.params | {name: value}, ranges=self._asked.ranges | {name: dimension})

    def save_record(self, study_id: int, trial_id: int) -> None:
        record = TrialRecord.of(self.get_trial(trial_id), study_attrs=super().get_study_user_attrs(study_id))
        with replacing(self._request.artifacts / RECORD_FILE) as file:
            file.write_bytes(record.encoded())

    def create_new_study(self, directions: Sequence[StudyDirection], study_name: str | None = None) -> int:
        with quietly():
            return super().create_new_study(directions, self.name)

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        if super().get_all_trials(study_id, deepcopy=False):
            raise StopRun(
                "an objective cannot add trials to its study; give points to run first as start=[...]"
            )
        trial_id = super().create_new_trial(study_id, template_trial)
        self.get_trial(trial_id).number = self._number
        return trial_id

    def set_trial_param(
        self, trial_id: int, param_name: str, param_value_internal: float, distribution: BaseDistribution
    ) -> None:
        super().set_trial_param(trial_id, param_name, param_value_internal, distribution)
        if param_name not in self._asked.params:  # Optuna asks no sampler where there is only one value
            dimension, value = dimension_of(distribution), distribution.to_external_repr(param_value_internal)
            self.note_param(param_name, dimension, stored_value(distribution, dimension, value))

    def set_trial_intermediate_value(self, trial_id: int, step: int, intermediate_value: float) -> None:
        super().set_trial_intermediate_value(trial_id, step, intermediate_value)
        if progress := self._request.progress:
            point = {"step": step, METRIC: intermediate_value}
            reporting.report_point(progress, point, waits=self._stops_at_report)

    def get_study_user_attrs(self, study_id: int) -> dict[str, Any]:
        return self._earlier[1] | super().get_study_user_attrs(study_id)

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        trials = [*self._earlier[0], *super().get_all_trials(study_id, deepcopy=False)]
        trials = [each for each in trials if states is None or each.state in states]
        return copy.deepcopy(trials) if deepcopy else trials

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        return optuna.storages.BaseStorage.get_best_trial(self, study_id)

    @cached_property
    def _earlier(self) -> tuple[list[FrozenTrial], dict[str, Any]]:
        """The trials and the study's user attributes, as they were when the experiment was proposed."""
        earlier = CampaignTrials(open_store(self._url), self.name, until=self.experiment)
        return earlier.trials(only_current=True), earlier.study_attrs


class _Study(optuna.Study):
    def __init__(self, name: str, storage: _Storage, sampler: _Sampler, pruner: BasePruner | None) -> None:
        super().__init__(name, storage, sampler, pruner)
        self._own_storage = storage

    def stop(self) -> None:
        self._own_storage.note(ends_search=True)
