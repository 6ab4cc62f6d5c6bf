"""What a run means for a campaign that may exist: start, resume, extend, start over or refuse."""

from collections.abc import Iterator
from logging import getLogger
from typing import Any

from branchwork.campaign.advice.inbox import Inbox
from branchwork.campaign.prepare import Setup
from branchwork.config.base import Frozen
from branchwork.config.campaign import Budget, Campaign, Count
from branchwork.config.space_changes import breaking_changes
from branchwork.config.units import seconds, spell_seconds
from branchwork.errors import UserError
from branchwork.search.events import Opened
from branchwork.search.history import History
from branchwork.search.planning import has_room, is_spent
from branchwork.search.stored_campaign import StoredCampaign


class CampaignChanged(UserError):
    """New scores would not compare with the recorded ones."""


class DataChanged(CampaignChanged):
    """Only the data differs."""


class Extension(Frozen):
    """Adds experiments to the recorded budget, once for each token however often it is asked."""

    token: str
    experiments: Count = 1


def opening(setup: Setup, history: History, extension: Extension | None = None) -> Opened | None:
    """The entry that takes the campaign up, or None if it is finished and nothing was added."""
    fresh = history.exists and _starts_over(setup, history)
    if history.exists and not fresh:
        refuse_changes(setup, history)
    campaign = setup.campaign
    if extension:
        campaign = campaign.replace(budget=_extended(History() if fresh else history, extension))
    if history.finished and not _adds_work(setup, history, campaign):
        return None
    return Opened(
        campaign=StoredCampaign.of(campaign),
        splits=setup.splits.digest if setup.splits else None,
        counts=setup.counts,
        code=setup.code(),
        test=setup.final_test,
        inherits=setup.inherits,
        fresh=fresh,
        token=extension.token if extension else None,
    )


def why_finished(setup: Setup, history: History) -> str:
    """Why a run of a finished campaign has nothing to do, and what would extend it."""
    name, budget, done = setup.campaign.name, setup.campaign.budget, len(history.proposals)
    spent = {}
    if budget.experiments is not None and done >= budget.experiments:
        spent[f"it has run {done} of {budget.experiments} experiments"] = "a larger --experiments"
    if budget.time is not None and history.clock >= seconds(budget.time):
        spent[f"it has run for {spell_seconds(history.clock)} of {budget.time}"] = "a longer budget.time"
    if is_spent(history, budget):
        used = f"it has spent {history.spent_tokens:,} tokens, at a cost of {history.spent_cost:.4g}"
        spent[used] = "a larger budget.tokens or budget.cost"
    if not spent:
        spent["its agent has no more points to propose"] = (
            "more points, another agent or `branchwork suggest`"
        )
    return (
        f"{name} is already finished: {' and '.join(spent)}. It goes on with {' and '.join(spent.values())}."
    )


def warn_of_new_code(setup: Setup, history: History) -> None:
    if history.has_scores and (before := next(reversed(history.codes))) != setup.code():
        message = "the workload's code has changed (%s to %s), so new scores may not compare with old ones"
        getLogger(__name__).warning(message, before, setup.code())


def _starts_over(setup: Setup, history: History) -> bool:
    if history.has_scores:
        return False
    gave_up = history.closed is not None and history.closed.state == "failed"
    mended = bool(history.experiments) and setup.code() != history.opened.code
    changed = _changes(setup, history) or _space_differs(setup, history) or _data_differs(setup, history)
    return gave_up or mended or bool(changed)


def refuse_changes(setup: Setup, history: History) -> None:
    """Raises CampaignChanged if `setup` would give scores that do not compare with the recorded ones."""
    name = setup.campaign.name
    advice = f"give it another name, or run `branchwork delete {name}`"
    if changes := _changes(setup, history):
        raise CampaignChanged(
            f"{name} has changed, so its scores would not compare: {'; '.join(changes)}\n{advice}"
        )
    if _data_differs(setup, history):
        before, after = history.campaign.data, setup.campaign.data
        changes = [
            *_differences("data", before and before.model_dump(), after and after.model_dump()),
            *_differences("items", history.opened.counts, setup.counts),
        ]
        how = "; ".join(changes) or "the items differ, in content or in order"
        raise DataChanged(f"the data of {name} has changed, so its scores would not compare: {how}\n{advice}")


def _data_differs(setup: Setup, history: History) -> bool:
    return history.opened.splits != (setup.splits.digest if setup.splits else None)


def _changes(setup: Setup, history: History) -> list[str]:
    free = tuple(f"workload.{option}{end}" for option in setup.changeable for end in " .")
    differences = _differences("", _identity(history.campaign), _identity(setup.campaign))
    changes = [change for change in differences if not change.startswith(free)]
    if _space_differs(setup, history):
        earlier = {id: proposal.params for id, proposal in history.proposals.items()}
        changes += breaking_changes(history.campaign.space, setup.campaign.space, earlier)
    return changes


def _space_differs(setup: Setup, history: History) -> bool:
    return history.campaign.space != setup.campaign.space


def _identity(campaign: Campaign) -> dict[str, Any]:
    """What gives a score its meaning, apart from data and space. The seed counts, as scores pair up."""
    kept = {"workload", "goal", "seed"}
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


def _adds_work(setup: Setup, history: History, campaign: Campaign) -> bool:
    """Budget is left over only where the agent ran out of points, so more of either is new work.

    Other constraints may have another winner.
    """
    if campaign.constraints != history.campaign.constraints:
        return True
    if not has_room(history, campaign.budget, history.clock):
        return False
    changed = history.under_its_rules(campaign).model_dump() != history.campaign.model_dump()
    inbox = Inbox(setup.store, campaign.name)
    return changed or any(advice.token not in history.tokens for advice in inbox.entries())
