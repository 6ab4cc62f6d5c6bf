"""The time that is left, and whether more budget would help, in words."""

from math import ceil

from branchwork.config.campaign import Campaign
from branchwork.config.units import seconds, spell_seconds
from branchwork.study.more_budget import MoreBudget
from branchwork.study.time_left import TimeLeft

_VERDICTS = {
    True: "more budget is likely to help, since {}",
    False: "more budget is unlikely to help much, since {}",
    None: "it is not clear whether more budget would help: {}",
}


def rough_duration(total: float) -> str:
    """With no more figures than an estimate deserves: `40s`, `3m20s`, `25m` or `4h30m`."""
    steps = ((30, 1), (120, 5), (600, 10), (3 * 3600, 60), (24 * 3600, 600))
    step = next((step for below, step in steps if total < below), 3600)
    return spell_seconds(max(round(total / step), 1) * step)


def time_left_text(left: TimeLeft) -> str:
    """Such as `about 12m`, `12m to 15m` or `at most about 1h`."""
    if left.least is None:
        return f"at most about {rough_duration(left.most)}"
    least, most = rough_duration(left.least), rough_duration(left.most)
    return f"about {most}" if least == most else f"{least} to {most}"


def more_budget_text(campaign: Campaign, verdict: MoreBudget, steps_spent: float = 0) -> str:
    """The verdict and its reason, how to double the budget unless that is in vain, and what else may help.

    `steps_spent` are doubled in place of `budget.steps` if they are more, as when one training is longer.
    """
    parts = [_VERDICTS[verdict.helps].format(verdict.reason)]
    if verdict.helps is not False:
        parts.append(f"to double it, {_doubling(campaign, steps_spent)}")
    if ends := [f"the {side} end of {name}" for name, side in verdict.at_range_end.items()]:
        parts.append(f"the best settings lie at {' and '.join(ends)}, so a wider range may help")
    return "; ".join(parts)


def _doubling(campaign: Campaign, steps_spent: float) -> str:
    """In the terms of the caller that starts this kind of workload."""
    limits = campaign.budget.model_dump(exclude_none=True)
    if "steps" in limits:
        limits["steps"] = max(limits["steps"], ceil(steps_spent))
    doubled = {
        key: spell_seconds(max(2 * seconds(limit), 1)) if key == "time" else 2 * limit
        for key, limit in limits.items()
    }
    are_counts = doubled.keys() <= {"experiments", "steps"}
    if campaign.workload.kind == "function":
        arguments = ", ".join(f"{key}={limit}" for key, limit in doubled.items())
        return (
            f"call it again with name={campaign.name!r}, {arguments if are_counts else f'budget={doubled}'}"
        )
    flags = " ".join(f"--{key} {limit}" for key, limit in doubled.items())
    if are_counts:
        return f"run it again with {flags}"
    keys = ", ".join(f"{key}: {limit}" for key, limit in doubled.items())
    has_flags = campaign.workload.kind == "script" and not doubled.keys() & {"tokens", "cost"}
    return f"run it again with budget: {{{keys}}}" + (f" ({flags} in tune)" if has_flags else "")
