"""`api.optimize` with no space: Optuna's arguments as the keys of a campaign."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from logging import getLogger
from numbers import Integral, Real
from typing import Any

from optuna.pruners import BasePruner
from optuna.study import StudyDirection

from branchwork.api.session import campaign_from, run_to_the_end
from branchwork.campaign.learning import learning_of
from branchwork.campaign.prepare import Setup
from branchwork.config.campaign import LEARNS_SPACE, Campaign, Goal, check_name
from branchwork.errors import UserError
from branchwork.ledger.events import Opened
from branchwork.ledger.experiments import Amounts
from branchwork.ledger.history import History
from branchwork.ledger.log import Ledger
from branchwork.ledger.stored_campaign import StoredCampaign
from branchwork.report.status import Status
from branchwork.store import Store
from branchwork.study.changes import CampaignChanged, way_out
from branchwork.workloads.function import Function
from branchwork.workloads.optuna.objective import CampaignPruner, ObjectiveCall
from branchwork.workloads.optuna.records import METRIC

_NOT_TAKEN = {
    "sampler": "an agent chooses the params: leave it out, or give agent='tpe' for Optuna's TPE",
    "study_name": "give name=",
    "storage": "give store= a folder; `api.from_optuna` reads a storage, and `api.to_optuna` writes one",
    "load_if_exists": "a call with the name= of an earlier one always goes on from it",
    "callbacks": "progress= is given a line for each event, and `api.to_optuna` gives the trials at any time",
    "catch": "an exception fails only its own trial",
    "gc_after_trial": "each trial has a process of its own",
    "show_progress_bar": "give progress=print",
    "where": "it needs a space; raise optuna.TrialPruned for params that should not run",
}


def keys_for_directions(kind: str, directions: Sequence[Goal], names: Sequence[str] = ()) -> dict[str, Any]:
    """The keys of a campaign that learns its space. `names` are those of the values after the first."""
    names = names or [f"{METRIC}_{number}" for number in range(1, len(directions))]
    return {
        "workload": {"kind": kind, LEARNS_SPACE: True, "metric": METRIC},
        "goal": directions[0],
        "objectives": dict(zip(names, directions[1:], strict=True)),
    }


def directions_of(campaign: Campaign) -> list[Goal]:
    """The goal of the score, and then of each objective."""
    return [campaign.goal, *campaign.objectives.values()]


def as_goal(direction: object) -> Goal:
    """Raises a UserError unless it is one of Optuna's two directions, by name or as a `StudyDirection`."""
    word = direction.name.lower() if isinstance(direction, StudyDirection) else direction
    if word not in ("minimize", "maximize"):
        raise UserError(f"a direction is 'minimize' or 'maximize', not {direction!r:.60}")
    return word


def refuse_another_kind(history: History, directions: Sequence[Goal]) -> None:
    """Raises CampaignChanged unless Optuna's trials with these directions can join the campaign."""
    campaign = history.campaign
    if not campaign.learns_space:
        raise CampaignChanged(f"{campaign.name} has a space of its own; {way_out(campaign.name)}")
    if directions_of(campaign) != list(directions):
        raise CampaignChanged(
            f"{campaign.name} has the directions {directions_of(campaign)}, not {list(directions)}; "
            f"{way_out(campaign.name)}"
        )


class OptunaCall:
    """One call of `api.optimize`. Nothing is written before `run`."""

    def __init__(
        self,
        objective: Callable[..., Any],
        name: str,
        store: Store,
        total: int | None,
        keys: Mapping[str, Any],
    ) -> None:
        """`total` and `keys` are the call's `experiments` and other keywords.

        Raises:
            UserError: An argument is wrong, or the name is that of a campaign that this cannot go on from.
        """
        keys = {key: value for key, value in keys.items() if not (key in _NOT_TAKEN and value is None)}
        _check_arguments(objective, keys)
        self._ledger = Ledger(store, check_name(name)).read(packed=True)
        history = self._ledger.history
        pruner, constraints_func = keys.pop("pruner", None), keys.pop("constraints_func", None)
        keys |= _direction_keys(keys, history)
        keys["budget"] = _budget(keys, total, history)
        if (jobs := keys.pop("n_jobs", -1)) != -1:
            keys["search"] = {**keys.get("search", {}), "parallel": jobs}
        if pruner is not None:  # it decides alone, unless `search.stop` is given too
            keys["search"] = {"stop": "none", **keys.get("search", {})}
        self._has_start = "start" in keys
        waiting = history.campaign.start if history.exists and history.campaign.learns_space else ()
        self.campaign = history.learned.applied_to(campaign_from({"name": name, "start": waiting, **keys}))
        is_auto = self.campaign.search.stop.kind == "auto"
        if pruner is not None and is_auto and self.campaign.stopping:
            self.campaign = self.campaign.replace(search=self.campaign.search.replace(stop="none"))
        if pruner is None and self.campaign.stopping:
            pruner = CampaignPruner()
        names, directions = list(self.campaign.objectives), directions_of(self.campaign)
        call = ObjectiveCall(objective, directions, names, pruner, constraints_func, not is_auto)
        self.workload = Function(objective, call, *filter(None, [constraints_func]))

    def run(self, setup: Setup, progress: Callable[[str], object] | None) -> Status:
        """Run the campaign to its end. A study that was taken in becomes a campaign of this objective."""
        history = self._ledger.history
        if history.exists and history.campaign.is_study:
            stored, learning = StoredCampaign.of(setup.campaign), learning_of(setup, history, fresh=False)
            opened = Opened(campaign=stored, test="none", inherits=False, earlier=learning.earlier)
            self._ledger.append(
                lambda now: opened if now.campaign.is_study else None, driver=0, clock=history.clock
            )
        status = run_to_the_end(setup, progress)
        if self._has_start:
            _warn_of_unused_start_values(Ledger.of(setup.store, self.campaign.name, packed=True).history)
        return status


def _check_arguments(objective: Callable[..., Any], keys: Mapping[str, Any]) -> None:
    if next(iter(inspect.signature(objective).parameters), None) == "params":
        raise UserError(
            "give a space; without one, the objective is called with an Optuna trial, not with params"
        )
    if refused := [f"{key} is not taken: {advice}" for key, advice in _NOT_TAKEN.items() if key in keys]:
        raise UserError("\n".join(refused))
    if not isinstance(pruner := keys.get("pruner"), BasePruner | None):
        raise UserError(f"pruner must be one of Optuna's, such as MedianPruner(), not {pruner!r:.60}")
    if (function := keys.get("constraints_func")) is not None and not callable(function):
        raise UserError(f"constraints_func must be a function of a trial, not {function!r:.60}")
    for key in ("search", "budget", "objectives"):
        if not isinstance(keys.get(key, {}), Mapping):
            raise UserError(f"{key} must be a dict, not {keys[key]!r:.60}")


def _direction_keys(keys: dict[str, Any], history: History) -> dict[str, Any]:
    """Takes the directions out of `keys`. Optuna's default and ours differ, so neither applies."""
    given = {key: value for key in ("goal", "direction", "directions") if (value := keys.pop(key, None))}
    objectives = keys.pop("objectives", {})
    is_known = history.exists and history.campaign.learns_space
    if len(given) > 1:
        raise UserError(f"give only one of {' and '.join(given)}")
    if not given and len(objectives) > 1 and not (is_known and objectives == history.campaign.objectives):
        # With no direction for the score, they are all the values.
        (_, first), *others = objectives.items()
        given, objectives = {"goal": first}, dict(others)
    if not given and not is_known:
        raise UserError(
            "say whether higher or lower is better: direction='minimize', as for a bare "
            "optuna.create_study(), or direction='maximize'; for several values, "
            "directions=['maximize', 'minimize']"
        )
    written = next(iter(given.values())) if given else directions_of(history.campaign)
    directions = [as_goal(each) for each in (written if isinstance(written, list | tuple) else [written])]
    if objectives:
        named = [as_goal(each) for each in objectives.values()]
        if directions[1:] not in ([], named):
            raise UserError("objectives names the values after the first, so it must agree with directions")
        directions = [directions[0], *named]
    if history.exists and (history.has_scores or history.campaign.is_study):
        refuse_another_kind(history, directions)
        if objectives and list(objectives) != list(history.campaign.objectives):
            raise CampaignChanged(
                f"objectives: the campaign has named them {list(history.campaign.objectives)}"
            )
        objectives = history.campaign.objectives
    return keys_for_directions("function", directions, list(objectives))


def _budget(keys: dict[str, Any], total: int | None, history: History) -> dict[str, Any]:
    """Takes `n_trials` and `timeout` out of `keys`. As in Optuna, they add to a finished campaign."""
    trials, timeout, budget = (
        keys.pop("n_trials", None),
        keys.pop("timeout", None),
        dict(keys.get("budget", {})),
    )
    is_taken_in = history.exists and history.campaign.is_study
    used = history.usage.before_round if history.has_scores else Amounts()
    if history.finished or is_taken_in:
        used = Amounts(history.usage.experiments, history.clock)
    if total is not None:
        budget["experiments"] = total
    if trials is not None:
        if "experiments" in budget:
            raise UserError(
                "give n_trials, which are added, or experiments, which is the total, but not both"
            )
        if not isinstance(trials, Integral) or trials < 1:
            raise UserError(f"n_trials must be a whole number, 1 or more, not {trials!r:.60}")
        budget["experiments"] = used.experiments + int(trials)
    if timeout is not None:
        if not isinstance(timeout, Real) or not 0 < float(timeout) < float("inf") or "time" in budget:
            raise UserError(f"timeout must be seconds above 0, in place of budget.time, not {timeout!r:.60}")
        budget["time"] = f"{used.seconds + float(timeout):.3f}".rstrip("0").rstrip(".") + "s"
    if not budget:
        raise UserError("give n_trials=N, timeout=SECONDS or experiments=N")
    if is_taken_in and isinstance(limit := budget.get("experiments"), int) and limit <= used.experiments:
        raise UserError(
            f"{history.campaign.name} has {used.experiments} trials already, and experiments is the total; "
            f"give n_trials={limit} to add that many"
        )
    return budget


def _warn_of_unused_start_values(history: History) -> None:
    """They cannot be checked beforehand, since the space is not known."""
    ran = [each.params for each in history.experiments.values()]
    for point in history.campaign.start:
        if not any(all(name in params and params[name] == point[name] for name in point) for params in ran):
            message = "start: no trial ran with %s; check its names, its ranges and the budget"
            getLogger(__name__).warning(message, point)
