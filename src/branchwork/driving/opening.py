"""What running a job means for a campaign that may exist: start, resume, extend, start over or refuse."""

from collections.abc import Iterator
from logging import getLogger
from typing import Any

from branchwork.config.base import Frozen
from branchwork.config.campaign import Budget, Campaign, Count
from branchwork.driving.job import Job
from branchwork.errors import UserError
from branchwork.search.events import Opened
from branchwork.search.history import History
from branchwork.search.planning import has_room


class CampaignChanged(UserError):
    """New scores would not compare with the recorded ones."""


class DataChanged(CampaignChanged):
    """Only the data differs."""


class Extension(Frozen):
    """Adds experiments to the recorded budget, once for each token however often it is asked."""

    token: str
    experiments: Count = 1
    rerun: str | None = None
    """A recorded experiment to run again, with the same parents, params and seed."""


def opening(job: Job, history: History, extension: Extension | None = None) -> Opened | None:
    """The entry that takes the campaign up, or None if it is finished and nothing was added."""
    if extension and extension.rerun and history.proposal(extension.rerun).id in history.in_flight:
        raise UserError(f"{extension.rerun} is not recorded yet, so it cannot be run again")
    fresh = history.exists and _starts_over(job, history)
    if history.exists and not fresh:
        _refuse_changes(job, history)
    campaign = job.campaign
    if extension:
        campaign = campaign.replace(budget=_extended(History() if fresh else history, extension))
    if history.finished and not _adds_work(history, campaign.budget):
        return None
    return Opened(
        campaign=campaign,
        splits=job.splits.digest if job.splits else None,
        counts=dict(job.splits.manifest.counts) if job.splits else {},
        code=job.code,
        fresh=fresh,
        token=extension.token if extension else None,
    )


def warn_of_new_code(job: Job, history: History) -> None:
    if history.best and history.opened.code != job.code:
        message = "the workload's code has changed (%s to %s), so new scores may not compare with old ones"
        getLogger(__name__).warning(message, history.opened.code, job.code)


def _starts_over(job: Job, history: History) -> bool:
    if history.best:
        return False
    gave_up = history.closed is not None and history.closed.state == "failed"
    mended = bool(history.experiments) and job.code != history.opened.code
    return gave_up or mended or bool(_changes(job, history)) or _data_differs(job, history)


def _refuse_changes(job: Job, history: History) -> None:
    name = job.campaign.name
    advice = f"give it another name, or run `branchwork delete {name}`"
    if changes := _changes(job, history):
        raise CampaignChanged(
            f"{name} has changed, so its scores would not compare: {'; '.join(changes)}\n{advice}"
        )
    if _data_differs(job, history):
        before, after = history.campaign.data, job.campaign.data
        counts = dict(job.splits.manifest.counts) if job.splits else {}
        changes = [
            *_differences("data", before and before.model_dump(), after and after.model_dump()),
            *_differences("items", history.opened.counts, counts),
        ]
        how = "; ".join(changes) or "the items differ, in content or in order"
        raise DataChanged(f"the data of {name} has changed, so its scores would not compare: {how}\n{advice}")


def _data_differs(job: Job, history: History) -> bool:
    return history.opened.splits != (job.splits.digest if job.splits else None)


def _changes(job: Job, history: History) -> list[str]:
    return list(_differences("", _identity(history.campaign), _identity(job.campaign)))


def _identity(campaign: Campaign) -> dict[str, Any]:
    """What gives a score its meaning, apart from the data. The seed is in it because scores pair up."""
    kept = {"workload", "goal", "space", "seed"}
    return campaign.model_dump(mode="json", include=kept, exclude={"workload": {"env"}})


def _differences(place: str, before: Any, after: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _differences(f"{place}.{key}".lstrip("."), before.get(key), after.get(key))
    elif before != after:
        was, now = ("absent" if value is None else f"{value!r:.100}" for value in (before, after))
        yield f"{place} was {was} and is now {now}"


def _extended(history: History, extension: Extension) -> Budget:
    if not history.exists:
        return Budget(experiments=extension.experiments)
    if extension.token in history.tokens:
        return history.campaign.budget
    owed = 0 if history.finished else history.campaign.budget.experiments or 0
    return Budget(experiments=max(owed, len(history.proposals)) + extension.experiments)


def _adds_work(history: History, budget: Budget) -> bool:
    return budget != history.campaign.budget and has_room(history, budget, history.clock)
