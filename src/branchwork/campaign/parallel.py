"""How many experiments a driver keeps in flight, and the line that tells the user why.

Params that are chosen before any result is in are no better than random ones. So unless `search.parallel`
is given, a search that learns from results gets several rounds of them, even if that leaves slots free.
"""

import math
from statistics import fmean

from branchwork.config.campaign import Campaign
from branchwork.config.units import seconds
from branchwork.ledger.history import History
from branchwork.workloads.plan import Plan

ROUNDS = 6
"""At most one in this many of the experiments is in flight. On LCBench, 15 of 60 find less than 10 do."""
ALWAYS_ALLOWED = 7
"""This many may be in flight whatever the budget. On LCBench, 7 of 20 at a time find as much as 4 do."""
_IGNORE_SCORES = ("random", "sobol", "sequential")
_TO_CHANGE = "To change that, set search.parallel (--parallel in tune)."


def limit_at_start(campaign: Campaign, plan: Plan) -> int | None:
    """The most experiments that a new campaign has in flight by default. None if it may fill all slots."""
    if campaign.repeats > 1 or campaign.budget.time:
        return None
    inherits = plan.inherits is not False if campaign.search.inherit == "auto" else campaign.search.inherit
    limit = _limit(campaign, campaign.budget.experiments, inherits=inherits)
    return limit and max(limit, _warm_up(campaign))


def must_wait_for_results(history: History, clock: float) -> bool:
    """Whether the next experiment has to wait for one in flight. That never holds back a repeat."""
    limit = _limit_now(history, clock)
    if limit is None or history.usage.experiments < _warm_up(history.campaign):
        return False
    # The agent is told of an experiment only once it has had all the runs of `repeats`.
    repeated = {history.reruns[id].rerun_of for id in history.repeats_in_flight}
    return len(history.in_flight) + (len(repeated) if history.campaign.repeats > 1 else 0) >= limit


def _limit_now(history: History, clock: float) -> int | None:
    """An extension counts the experiments that it adds. It is raised if `budget.time` would end it first."""
    campaign, usage = history.campaign, history.usage
    total = campaign.budget.experiments
    limit = _limit(campaign, total and total - usage.before_round.experiments, inherits=history.inherits)
    if not (limit and total and campaign.budget.time and history.experiments):
        return limit
    duration = fmean(each.ended - each.started for each in history.experiments.values())
    rounds_left = (seconds(campaign.budget.time) - clock) / duration if duration else math.inf
    return max(limit, math.ceil((total - len(history.experiments)) / max(rounds_left, 1)))


def _limit(campaign: Campaign, experiments: int | None, *, inherits: bool) -> int | None:
    if campaign.search.parallel or not experiments or not _learns(campaign, inherits=inherits):
        return None
    if inherits and campaign.search.is_adaptive:
        return None  # that strategy itself waits for the results that it needs
    return max(math.ceil(experiments / ROUNDS), ALWAYS_ALLOWED)


def _learns(campaign: Campaign, *, inherits: bool) -> bool:
    """Whether results change what runs next. They do not if the budget is enough to try every point."""
    if all(agent.kind in _IGNORE_SCORES for agent in (campaign.agent, campaign.async_agent) if agent):
        return False
    points = math.prod(axis.size or math.inf for axis in campaign.space.values())
    return inherits or campaign.learns_space or points > (campaign.budget.experiments or 1)


def _warm_up(campaign: Campaign) -> int:
    """How many of the first experiments are chosen without regard to results in any case."""
    agent = campaign.agent
    usual = {"auto": 7, "gp": min(2 * len(campaign.space) + 2, 10), "tpe": 10}.get(agent.kind)
    given = agent.options.get("warmup") if usual else None
    return max(given if isinstance(given, int) else usual or 0, len(campaign.start))


def parallel_text(history: History, slots: int | None, clock: float = 0) -> str:
    """How many experiments run at a time, why, and how to change it.

    Args:
        history: The campaign, as it is opened for this run.
        slots: How many the executor has room for. None before it is open, as in a dry run.
        clock: The seconds that the campaign has run.
    """
    campaign = history.campaign
    left = (campaign.budget.experiments or math.inf) - len(history.experiments)
    if given := campaign.search.parallel:
        line = f"Experiments start {given:,} at a time, as search.parallel says."
        is_blind = not history.experiments and _warm_up(campaign) < left <= given
        if is_blind and _learns(campaign, inherits=history.inherits):
            return f"{line} All {left:,} are chosen before any result is in, so the search cannot learn."
        return line
    return f"Experiments run {_by_default(history, slots, left, clock)}. {_TO_CHANGE}"


def _by_default(history: History, slots: int | None, left: float, clock: float) -> str:
    campaign, limit = history.campaign, _limit_now(history, clock)
    first = _warm_up(campaign) - len(history.experiments)
    if limit and first < left and limit < min(left, slots or left):
        after = f" after the first {first:,}" if first > limit else ""
        more = f", though {slots:,} would fit" if slots else ""
        return f"at most {limit:,} at a time{after}{more}, so that the search can learn from results"
    if slots == 1:
        return "1 at a time, since no more fit"
    count = f"up to {slots:,} at a time, since no more fit" if slots else "as many at a time as fit"
    waits = history.inherits and campaign.search.is_adaptive and not campaign.budget.time
    return f"{count}, and fewer while children wait for their parents" if waits else count
