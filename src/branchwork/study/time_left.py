"""How long a campaign still has to run, going by its budget and by how long its newest runs took.

The final test is left out, since nothing before it shows how long it takes.
"""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate, islice, pairwise, takewhile
from statistics import fmean, median
from typing import Any, NamedTuple

from branchwork.config.campaign import Budget, Campaign
from branchwork.config.units import seconds
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.search.adaptive import narrowed_after
from branchwork.search.budget import confirmation_runs, has_room, has_room_to_repeat, waits_for_steps
from branchwork.search.reserve import search_limits
from branchwork.study.confirmation import SCORING_SHARE

NEWEST = 24
"""The pace is that of this many experiments, since a search drifts toward faster or slower settings."""
_QUEUED_SHARE = 0.1
"""If runs wait for more than this share of their running time, a cluster limits how many run together."""


class Pace(NamedTuple):
    """What a campaign's newest experiments have taken."""

    durations: Sequence[float]
    """Of each, in seconds from its proposal to its record, less its time in a cluster's queue."""
    whole: float
    """Of one that runs to its end, as a repeat does."""
    pause: float
    """The driver's time to choose and start one."""
    slots: int
    """The most that were in flight together."""
    scored: float
    """The share of them that have a score."""
    steps: float
    tokens: float
    cost: float
    """Means for one experiment."""
    ran_together: int
    """The most of those that have ended that were running at one time."""
    were_queued: bool
    """Whether they waited in a cluster's queue for long while others ran."""


class TimeLeft(NamedTuple):
    """In seconds. The two differ where it depends on the scores to come."""

    least: float | None
    """None if only `budget.time` is known, and another limit may come first."""
    most: float
    slots: int | None = None
    """How many run at a time, if the estimate depends on that."""


def pace_of(history: History) -> Pace | None:
    """None until an experiment has ended. Failures alone give none, since they may all be quick."""
    newest = list(islice(reversed(history.experiments.values()), max(NEWEST, 2 * len(history.in_flight))))
    if all(each.result.status == "failed" for each in newest):
        return None
    running = [*history.in_flight.values(), *history.repeats_in_flight.values()]
    repeats = takewhile(lambda times: times[1] > newest[-1].started, reversed(history.repeat_times))
    spans = [*((each.started, each.ended) for each in newest), *repeats]
    starts = [*(start for start, _ in spans), *running]
    moments = sorted([*((end, -1) for _, end in spans), *((start, 1) for start in starts)])
    pauses = [now - before for (before, _), (now, change) in pairwise(moments) if change > 0]
    best = [history.best] if history.best else []
    scored = [each for each in newest if each.merit is not None]
    durations = [each.ended - each.started for each in newest]
    return Pace(
        durations=durations,
        whole=fmean(_from_the_start(history, each) for each in best or newest),
        pause=median(pauses or [0]),
        slots=max(*accumulate(change for _, change in moments), 1),
        scored=len(scored) / len(newest),
        steps=fmean(each.result.steps for each in newest),
        tokens=fmean(each.result.tokens for each in newest),
        cost=fmean(each.result.cost for each in newest),
        ran_together=_most_together(spans),
        were_queued=sum(each.result.queued for each in newest) > _QUEUED_SHARE * sum(durations),
    )


def time_left(
    history: History,
    clock: float,
    slots: int | None = None,
    pace: Pace | None = None,
    waiting: Collection[str] = (),
) -> TimeLeft | None:
    """The time until the search and the confirmation of its winner end. None if nothing shows it.

    Args:
        history: The campaign. If it is interrupted, this is the time that it needs once resumed.
        clock: The seconds that it has run.
        slots: How many may run at a time. By default `search.parallel`, or else as many as lately did.
        pace: That of another campaign with the same workload, for as long as this one has none.
        waiting: The runs whose jobs wait in a cluster's queue. The time in which all of them do is left out.
    """
    campaign = history.campaign
    if history.finished:
        return TimeLeft(0, 0)
    if campaign.is_study:
        return None
    allowed = max(seconds(campaign.budget.time) - clock, 0) if campaign.budget.time else math.inf
    if (pace := pace_of(history) or pace) is None:
        is_the_only_limit = campaign.budget == Budget(time=campaign.budget.time)
        return TimeLeft(allowed if is_the_only_limit else None, allowed) if 0 < allowed < math.inf else None
    slots = slots or campaign.search.parallel or pace.slots
    ages = [clock - start for id, start in history.in_flight.items() if id not in waiting]
    repeat_ages = [clock - start for id, start in history.repeats_in_flight.items() if id not in waiting]
    if waiting or pace.were_queued:  # the ledger does not say when those in flight have left the queue
        slots = min(slots, max(pace.ran_together, len(ages) + len(repeat_ages)))
        ages = [min(age, fmean(pace.durations) / 2) for age in ages]
        repeat_ages = [min(age, pace.whole / 2) for age in repeat_ages]
    busy = [_rest(pace.durations, age) for age in ages]
    # Short runs end first, so those still in flight count toward the mean too.
    in_flight = [age + rest for age, rest in zip(ages, busy, strict=True)]
    duration = fmean([*pace.durations, *in_flight])
    busy += [max(pace.whole - age, 0) for age in repeat_ages]
    queued = [duration] * (len(history.in_flight) - len(ages))
    in_flight += queued
    queued += [pace.whole] * (len(history.repeats_in_flight) - len(repeat_ages))
    busy = _with_queued(busy, queued, slots)
    # The runs that confirm the winner come on top of a count of experiments, but out of any other limit.
    count, paid, affordable = 0.0, math.inf, math.inf
    if has_room(history, campaign.budget, clock) or waits_for_steps(history):
        count = min(campaign.budget.experiments or math.inf, _listed_points(campaign))
        count = max(count - history.usage.experiments, 0)
        work = _work_left(history, pace) - sum(in_flight) - pace.whole * len(history.repeats_in_flight)
        if work < math.inf:
            paid = round(max(work, 0) / (duration or 1))
            affordable = _last_end(paid, busy, slots, duration, pace.pause)
    counted = _searching(history, count, busy, slots, duration, pace)
    confirming = _confirming(history, clock, slots, pace)
    if min(counted, affordable) > allowed:  # none starts after the limit, and those in flight go on
        overrun = duration * slots / (slots + 1) if allowed and not confirming[1] else 0
        end = max([allowed + overrun, *busy])
        return TimeLeft(end, end) if end else None
    if history.inherits and campaign.search.is_adaptive and slots > 1 and 0 < min(count, paid) < math.inf:
        turns = _turns_of_children(history, round(min(count, paid)), slots)
        waits = (fmean(busy or [0]) + each * (duration + pace.pause) for each in turns)
        least, most = (min(max(each, min(counted, affordable)), allowed) for each in waits)
    else:
        least, most = (min(counted + more, affordable, allowed) for more in confirming)
    return TimeLeft(least, most, slots) if 0 < most < math.inf else None


def time_left_by_steps(history: History, clock: float, steps: Mapping[str, float]) -> TimeLeft | None:
    """Before any result, how long `budget.steps` lasts. `steps` are those that each run has reported so far.

    It is an upper limit, since the time includes each run's start, and more may run at a time later.
    """
    limit, started = history.campaign.budget.steps, history.in_flight
    running = {id: count for id, count in steps.items() if clock > started.get(id, clock)}
    if not limit or not (rate := sum(count / (clock - started[id]) for id, count in running.items())):
        return None
    return TimeLeft(None, max(limit - history.usage.steps - sum(running.values()), 0) / rate)


def _from_the_start(history: History, experiment: Experiment) -> float:
    return sum(each.ended - each.started for each in (experiment, *history.continued_by(experiment.id)))


def _most_together(spans: Sequence[tuple[float, float]]) -> int:
    moments = sorted([*((end, -1) for _, end in spans), *((start, 1) for start, _ in spans)])
    return max(*accumulate(change for _, change in moments), 1)


def _with_queued(busy: list[float], queued: Sequence[float], slots: int) -> list[float]:
    """How long each slot is busy, once runs that take so long have each gone to the first that is free."""
    if not queued:
        return busy
    free = sorted([*busy, *[0.0] * (slots - len(busy))])
    for duration in queued:
        heapq.heapreplace(free, free[0] + duration)
    return free


def _rest(durations: Iterable[float], age: float) -> float:
    """How much longer a run of that age takes, going by those that took at least as long."""
    return fmean([each - age for each in durations if each >= age] or [0])


def _work_left(history: History, pace: Pace) -> float:
    """The seconds of runs that the steps, tokens and cost still pay for, those in flight included."""
    usage, budget = history.usage, history.campaign.budget
    spendable = search_limits(history, budget)
    amounts = (
        (budget.steps, usage.steps, pace.steps),
        (spendable.get("tokens"), usage.tokens, pace.tokens),
        (spendable.get("cost"), usage.cost, pace.cost),
    )
    usual = fmean(pace.durations)
    return min(
        ((limit - used) / each * usual for limit, used, each in amounts if limit and each), default=math.inf
    )


def _listed_points(campaign: Campaign) -> float:
    """At most how many points the agent has. Only `sequential` runs out of them."""
    if campaign.agent.kind != "sequential" or campaign.async_agent:
        return math.inf
    options: Mapping[str, Any] = campaign.agent.options
    grid = options.get("grid") or {}
    sizes = (len(grid[name]) if name in grid else axis.size or 1 for name, axis in campaign.space.items())
    return len(campaign.start) + (len(options["points"]) if options.get("points") else math.prod(sizes))


def _searching(
    history: History, count: float, busy: list[float], slots: int, duration: float, pace: Pace
) -> float:
    """The time until `count` more experiments have ended, and all that `repeats` still calls for."""
    if count == math.inf:
        return math.inf
    if (repeats := history.campaign.repeats) > 1:
        newest = islice(reversed(history.experiments.values()), max(NEWEST, slots))
        owed = sum(max(repeats - len(each.runs), 0) for each in newest if each.merit is not None)
        coming = (count + len(history.in_flight)) * (repeats - 1) * pace.scored
        count += coming + max(owed - len(history.repeats_in_flight), 0)
    return _last_end(round(count), busy, slots, duration, pace.pause)


def _turns_of_children(history: History, count: int, slots: int) -> tuple[float, float]:
    """How many runs long the next `count` experiments of the adaptive search take, at least and at most.

    The last trace runs one at a time while it gains, and more while it does not.
    Once it has begun, its newest experiments show how many.
    """
    campaign, done = history.campaign, history.usage.experiments
    roots = narrowed_after(campaign, total := done + count)
    widest = min(roots, slots)
    turns, start = max(roots - done, 0) / widest, max(roots, done)
    for width in range(max(widest, 2), 1, -1):
        end = max(narrowed_after(campaign, total, width - 1), start)
        turns, start = turns + (end - start) / width, end
    last = total - start
    seen = min(len(history.experiments) - narrowed_after(campaign, total, 1), NEWEST)
    if seen < NEWEST // 4:
        return turns + last / slots, turns + last
    newest = list(islice(reversed(history.experiments.values()), seen))
    elapsed = newest[0].ended - min(each.started for each in newest)
    at_a_time = sum(each.ended - each.started for each in newest) / (elapsed or 1)
    return (turns + last / min(max(at_a_time, 1), slots),) * 2


def _last_end(count: int, busy: Sequence[float], slots: int, duration: float, pause: float) -> float:
    """When `count` runs have ended, if each takes the first slot that is free.

    `busy` is how long each run in flight still takes. The driver starts one run at a time, after a `pause`.
    """
    free = sorted([*busy, *[0.0] * (slots - len(busy))])[-slots:]
    rounds, start = max(count // slots - 1, 0), 0.0  # whole rounds need not be played out
    for _ in range(count - rounds * slots):
        start = max(start, free[0]) + pause
        heapq.heapreplace(free, start + duration)
    return max(free) + rounds * max(duration + pause, slots * pause)


def _confirming(history: History, clock: float, slots: int, pace: Pace) -> tuple[float, float]:
    """The time for the runs that are yet to start: if scores turn out not to vary, and if they do."""
    total, started = confirmation_runs(history), len(history.confirmation)
    has_room_left = has_room_to_repeat(history, history.campaign.budget, clock)
    if started >= total or not has_room_left or history.is_noisy is False:
        return 0, 0
    first = int(not history.is_noisy and not started)  # it runs alone, and shows whether scores vary
    scoring = min(math.ceil(SCORING_SHARE * total), total - started - first)
    is_scoring = any(each.repeat == "score" for each in history.confirmation)
    choosing = 0 if is_scoring else total - started - first - scoring
    alone, *rest = (_last_end(runs, [], slots, pace.whole, pace.pause) for runs in (first, choosing, scoring))
    return (alone + sum(rest) if history.is_noisy else alone), alone + sum(rest)
