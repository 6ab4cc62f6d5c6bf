"""The extra runs after a search in which nothing inherits: first to choose the winner, then to score it.

The best of many noisy scores is too good, and so is any score that helped to choose. So the runs that give
the winner's score start only once it is chosen, and have seeds of their own. The shares were chosen on
made-up functions, and are measured by `benchmarks/search/confirmation.py`.
"""

import math
from collections.abc import Sequence

from branchwork.ledger.events import Proposed, Purpose
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.ledger.runs import checkpoint_of, failures_of
from branchwork.runtime.seeds import derive_seed
from branchwork.search.budget import confirmation_runs, has_room_to_repeat, seconds_a_run
from branchwork.search.repeats import repeat_of, running_repeats, start_point, trained_again
from branchwork.search.step_budget import free_steps, steps_to_repeat
from branchwork.study.fresh_runs import next_fresh_run
from branchwork.study.ranking import Contender, cannot_run_twice, contenders, noise_among

SCORING_SHARE = 0.4
"""Of the runs, but at least two, are kept for the winner's score."""
OPTIMISM = 2.0
"""A run goes to the experiment that is best if each is this many standard errors better than expected."""


def next_confirmation(history: History, clock: float) -> Proposed | None:
    """The next run, once the search has nothing more to start. None if it must wait, or if all are done."""
    if history.opened.confirms_gains:
        return next_fresh_run(history, clock)
    running = [history.proposal(id) for id in history.unfinished]
    if history.inherits or history.campaign.is_study or any(p.repeat in (None, "search") for p in running):
        return None
    if not (ranked := contenders(history)):
        return None
    leader, total, used = ranked[0].experiment, confirmation_runs(history), history.confirmation
    scoring = max(math.ceil(SCORING_SHARE * total), min(total, 2))
    free, length = free_steps(history, history.campaign.budget), steps_to_repeat(history, leader.id)
    has_room = _has_room(history, clock) and free >= length
    if len(used) >= total or _is_settled(history, leader, scoring) or not has_room:
        lacks_checkpoint = not running and checkpoint_of(history, leader.id) is None
        return trained_again(history, leader) if lacks_checkpoint else None
    if running and not history.is_noisy:  # that one run may show that no more are needed
        return None
    is_choosing = len(used) < total - scoring and all(each.repeat == "choose" for each in used)
    is_choosing &= _has_room(history, clock + (scoring + len(running) + 1) * seconds_a_run(history))
    one = is_choosing and (_start_point_to_compare(history, leader, scoring) or _finalist(history, ranked))
    if one and free >= steps_to_repeat(history, one.id) + scoring * length:
        return _run(history, one, "choose")
    return None if any(each.repeat == "choose" for each in running) else _run(history, leader, "score")


def _has_room(history: History, clock: float) -> bool:
    return has_room_to_repeat(history, history.campaign.budget, clock)


def _is_settled(history: History, leader: Experiment, scoring: int) -> bool:
    """Whether more runs could tell nothing new, or a repeat gave the same score, or none can succeed."""
    usage = history.usage
    only_files_changed = not history.chosen and usage.experiments == usage.before_round.experiments
    if only_files_changed and not history.confirmation and len(leader.scores("score")) >= scoring:
        return True
    if history.is_noisy is False:
        return len(leader.measured) > 1 or bool(history.confirmation and not failures_of(history, leader.id))
    return cannot_run_twice(history)


def _start_point_to_compare(history: History, leader: Experiment, scoring: int) -> Experiment | None:
    """The start point, until it has half as many fresh runs as the winner will."""
    start = start_point(history) if history.is_noisy else None
    if start is None or start is leader or start.merit is None or not start.is_current:
        return None
    tried = sum(each.rerun_of == start.id for each in history.confirmation)
    return start if max(tried, len(start.scores()) - 1) < scoring // 2 else None


def _finalist(history: History, ranked: Sequence[Contender]) -> Experiment | None:
    """The one whose next run is most likely to change the choice. None if the leader is clearly the best."""
    noise, (leader, *rivals) = noise_among(each.experiment for each in ranked), ranked
    if not rivals:
        return None
    if not noise.variance:
        return leader.experiment
    runs = len(leader.experiment.counted)
    if all(leader.merit - each.merit > noise.margin(runs, len(each.experiment.counted)) for each in rivals):
        return None

    def hope(each: Contender) -> tuple[bool, float]:
        coming = len(running_repeats(history, each.experiment.id))
        variance = each.variance / (1 + coming * each.variance / noise.variance)
        return each.is_reliable, each.merit + OPTIMISM * math.sqrt(variance)

    return max(ranked, key=hope).experiment


def _run(history: History, experiment: Experiment, purpose: Purpose) -> Proposed:
    """All finalists get the same seeds in turn, so that a lucky seed favours none."""
    earlier = sum(
        each.rerun_of == experiment.id and each.repeat == purpose for each in history.reruns.values()
    )
    return repeat_of(
        history, experiment.id, purpose, derive_seed(history.campaign.seed, purpose, str(earlier))
    )
