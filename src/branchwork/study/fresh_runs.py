"""The end of a search that confirms its gains: its leader, and the runs that compare it with the original.

The runs that chose the leader flatter it. So both are trained again, on the same seeds, which no earlier
decision has seen.
"""

from collections.abc import Callable, Sequence
from heapq import nlargest
from statistics import fmean

from branchwork.ledger.events import Proposed, Purpose
from branchwork.ledger.experiments import Experiment, ExperimentRun, by_merit
from branchwork.ledger.history import History
from branchwork.ledger.runs import checkpoint_of
from branchwork.runtime.seeds import derive_seed
from branchwork.search.budget import choosing_seeds, fresh_seeds, has_room_to_repeat, seconds_a_run
from branchwork.search.repeats import FINALISTS, repeat_of, running_repeats, trained_again

_FAILURES = 2
"""Failed fresh runs that cost an experiment the lead. A single failure may be the machine's."""


def leader_on_shared_seeds(history: History) -> Experiment | None:
    """The experiment to choose. None if all that can win are outdated or pruned."""
    ranked = _ranked(history)
    return next((each for each in ranked if not _keeps_failing(history, each)), ranked[0] if ranked else None)


def _ranked(history: History) -> list[Experiment]:
    """Where nothing is built on, no gain was confirmed, so these are the finalists of the search."""
    ranked = history.top(len(history.experiments))
    able = [each for each in ranked if each.is_current and checkpoint_of(history, each.id)]
    if history.confirms_gains:
        return able
    able.sort(key=lambda each: each.id)
    finalists = nlargest(FINALISTS, able, key=lambda each: history.merit(fmean(each.scores("search"))))
    return sorted(finalists, key=by_merit, reverse=True)


def _keeps_failing(history: History, experiment: Experiment) -> bool:
    runs = (run for run in experiment.runs if run.version not in history.versions.outdated)
    return sum(run.purpose in ("choose", "score") and run.score is None for run in runs) >= _FAILURES


def comparable_original(history: History) -> Experiment | None:
    """The first experiment, if it has a score and a checkpoint to compare a winner with."""
    original = history.original
    return original if original and checkpoint_of(history, original.id) else None


def is_deterministic(history: History, experiment: Experiment) -> bool:
    """Whether its runs show that the seed does not matter. Where others vary, two may agree by chance."""
    return len(experiment.measured) > (2 if history.is_noisy else 1) and not experiment.varies


def compared_runs(
    history: History, experiments: Sequence[Experiment], counts: Callable[[str], bool] = lambda run: True
) -> list[list[ExperimentRun]]:
    """The fresh runs of each, on the seeds that all of them have. A deterministic one needs none.

    `counts` is given the id of a run, and may leave it out.
    """
    fresh = {
        each.id: {run.seed: run for run in each.measured if run.purpose == "score" and counts(run.id)}
        for each in experiments
        if not is_deterministic(history, each)
    }
    seeds = [seed for seed in next(iter(fresh.values()), ()) if all(seed in runs for runs in fresh.values())]
    return [[fresh[each.id][seed] for seed in seeds] if each.id in fresh else [] for each in experiments]


def next_fresh_run(history: History, clock: float) -> Proposed | None:
    """The next such run, once the search has nothing more to start. None if it must wait, or all are done."""
    running = {history.proposal(id).repeat for id in history.unfinished}
    if running - {"choose", "score"} or not (leader := leader_on_shared_seeds(history)):
        return None
    if (seeds := choosing_seeds(history)) and len(finalists := _ranked(history)) > 1:
        reserved = 2 * fresh_seeds(history) * seconds_a_run(history)
        run = _next_run(history, finalists, "choose", seeds, clock + reserved)
        if run or "choose" in running:
            return run
    if leader.id == history.first or history.looks.get((leader.id, history.versions.code)):
        return None
    original = comparable_original(history)
    if original and not original.is_current and (again := trained_again(history, original)):
        return again
    pair = [leader, original] if original and original.is_current else [leader]
    return _next_run(history, pair, "score", fresh_seeds(history), clock)


def _next_run(
    history: History, experiments: Sequence[Experiment], purpose: Purpose, seeds: int, clock: float
) -> Proposed | None:
    """Seed by seed. One that some have begun is finished even without room, or their runs would be lost."""
    varying = [each for each in experiments if not is_deterministic(history, each)]
    for number in range(seeds):
        seed = derive_seed(history.campaign.seed, purpose, str(number))
        due = [each for each in varying if not _has_tried(history, each, seed)]
        if len(due) == len(varying) and not has_room_to_repeat(history, history.campaign.budget, clock):
            return None
        for each in due:
            if each.varies or not running_repeats(history, each.id):  # or that run may show it deterministic
                return repeat_of(history, each.id, purpose, seed)
    return None


def _has_tried(history: History, experiment: Experiment, seed: int) -> bool:
    """A run that failed is not replaced, which would hide how often that happens."""
    proposed = (*history.confirmation, *running_repeats(history, experiment.id))
    is_proposed = any((each.rerun_of, each.seed) == (experiment.id, seed) for each in proposed)
    return is_proposed or history.run_on(experiment, seed) is not None
