"""From an earlier campaign's ledger to the points and scores that another campaign learns from."""

import os
from collections.abc import Iterator

from branchwork.agents.protocol import identity
from branchwork.config.space import Choice, Params, Space, conditions
from branchwork.errors import UserError
from branchwork.ledger.earlier_results import EarlierResults
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.runtime.secrets.references import Hider
from branchwork.store import Store
from branchwork.study.advice.estimates import ScoreEstimator
from branchwork.study.advice.observations import shifts_by_changes

MOST_POINTS = 200
"""How many points of one campaign are kept."""
MOST_ESTIMATES = 500
"""Only this many stopped experiments count, the newest, since each one's curve must be fetched."""

_Result = tuple[Params, float | None]


def results_of(store: Store, history: History, most: int = MOST_POINTS) -> EarlierResults:
    """The validation results of a campaign in any state, with at most `most` points.

    Raises:
        UserError: None of its experiments has a score that can be used.
        StoreError: A curve cannot be fetched.
    """
    name, results = history.campaign.name, list(_results(store, history))
    if all(merit is None for _, merit in results):
        kind = "experiment without a parent" if history.has_scores and history.inherits else "experiment"
        raise UserError(f"{name} has no {kind} with a score yet, so there is nothing to learn from it")
    kept, hider = _sample(results, most), Hider(os.environ)
    return EarlierResults(
        name=name,
        space=_without_secrets(history.campaign.space, hider),
        points=[hider.hide(point) for point, _ in kept],
        merits=[merit for _, merit in kept],
        experiments=len(results),
    )


def _results(store: Store, history: History) -> Iterator[_Result]:
    """The point and merit of each experiment whose result compares with the newest scores."""
    estimator, shifts = ScoreEstimator(store, history.campaign.name), _comparable_versions(history)
    experiments = list(history.experiments.values())
    stopped = [each.id for each in experiments if each.result.status == "stopped"]
    too_old = set(stopped[:-MOST_ESTIMATES])
    last_tried = {identity(each.params): each.id for each in experiments if each.result.status != "failed"}
    for experiment, version in zip(experiments, _versions(history), strict=True):
        if experiment.id in too_old:
            continue
        score, point = estimator.score_of(history, experiment), history.in_current_space(experiment.params)
        if point is None or version not in shifts or not _shows_its_params(history, experiment):
            continue
        if experiment.result.status == "stopped" and (
            score is None or last_tried[identity(experiment.params)] != experiment.id
        ):
            continue  # nothing is known of it, or it was taken up again
        yield point, None if score is None else history.merit(score + shifts[version])


def _shows_its_params(history: History, experiment: Experiment) -> bool:
    """Whether its result is that of its params, and not also of a parent's training or of a spent budget."""
    if (history.inherits and experiment.proposal.parents) or experiment.result.out_of_budget:
        return False
    if history.campaign.learns_space and not experiment.params:
        return False
    return experiment.merit is None or not history.is_short(experiment)


def _comparable_versions(history: History) -> dict[int, float]:
    """The versions that count, by number, each with what to add to its scores.

    They are the newest that has a score, and those with an experiment that was run again under the present.
    """
    number, shifts = history.versions.number, shifts_by_changes(history)
    scored = [each for each in history.experiments.values() if each.merit is not None]
    usable = [number(each.code) for each in scored if _shows_its_params(history, each)]
    linked = {
        number(run.version)
        for each in scored
        if each.is_current and each.scores("search")
        for run in each.runs
        if run.score is not None and run.purpose == "search"
    }
    newest = max(usable, default=history.versions.changes + 1)
    return {version: shifts.get(version, 0.0) for version in (linked if newest in linked else [newest])}


def _versions(history: History) -> Iterator[int | None]:
    """The number of each experiment's version. One with no score has that of those proposed beside it."""
    number, experiments = history.versions.number, history.experiments.values()
    by_state = {history.versions.code: history.versions.changes + 1} | {
        each.proposal.code: number(each.runs[0].version) for each in experiments if each.merit is not None
    }
    for each in experiments:
        if each.merit is not None:
            yield number(each.code)
        else:
            yield by_state.get(each.proposal.code) if history.versions.changes else 1


def _sample(results: list[_Result], most: int) -> list[_Result]:
    """The best quarter of `most`, and the rest spread evenly over the other ranks. The order is kept."""
    if len(results) <= most:
        return results
    ranked = sorted(range(len(results)), key=lambda at: (results[at][1] is None, -(results[at][1] or 0)))
    best, others, count = ranked[: most // 4], ranked[most // 4 :], most - most // 4
    spread = [others[(2 * n + 1) * len(others) // (2 * count)] for n in range(count)]
    return [results[at] for at in sorted(best + spread)]


def _without_secrets(space: Space, hider: Hider) -> Space:
    """A secret among the choices must not outlast the deletion of the campaign that had it."""
    hidden: Space = {}
    for name, axis in space.items():
        keys = axis.model_dump(exclude={"default"})
        keys["when"] = {
            other: [hider.hide(value, other) for value in values] for other, values in conditions(space, name)
        }
        if isinstance(axis, Choice):
            keys["choices"] = [hider.hide(value, name) for value in axis.choices]
        hidden[name] = type(axis).model_validate(keys)
    return hidden
