"""Further runs of an experiment, and those that are due whatever the strategy says."""

from heapq import nlargest
from itertools import count
from operator import eq
from statistics import fmean

from branchwork.config.space import same
from branchwork.ledger.events import Proposed, Purpose
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.runtime.seeds import derive_seed

FINALISTS = 3
"""The best of many scores may not be the best experiment, so this many get another look."""
FEWEST_SEEDS, MOST_SEEDS = 2, 4
"""The further seeds that confirm a gain. One is enough if it shows that scores do not vary."""
_MOST_TRIES = 3
"""Times that one run of a driver trains an experiment again to bring it up to date."""


def next_id(history: History) -> str:
    """The id that the next experiment gets."""
    return f"e{history.numbered + 1:04}"


def rerun_of(history: History, id: str) -> Proposed:
    """The entry that runs an experiment again with the same seed.

    Its id is the original's with a suffix, since the ids of later experiments decide their seeds.
    """
    number = next(n for n in count(1) if f"{id}-r{n}" not in history.reruns)
    return history.proposals[id].replace(
        id=f"{id}-r{number}",
        source=f"rerun of {id}",
        token=None,
        rerun_of=id,
        continues=None,
        code=history.versions.code,
    )


def continuation_of(history: History, id: str) -> Proposed:
    """The entry that takes up the stopped experiment `id` again, as a new one with its params and its seed.

    It goes on from that one's `resume` folder if that is kept, and else trains from the start.
    """
    assert history.experiments[id].result.status == "stopped", "only a stopped experiment is taken up again"
    assert id not in history.continued, "an experiment is taken up once"
    return history.proposals[id].replace(
        id=next_id(history),
        source=f"continuation of {id}",
        token=None,
        continues=id,
        code=history.versions.code,
    )


def repeat_of(history: History, id: str, purpose: Purpose, seed: int | None = None) -> Proposed:
    """The entry that gives an experiment one more run, by default with a seed that no other run has."""
    run = next(name for n in count(2) if (name := f"{id}-run{n}") not in history.reruns)
    seed = derive_seed(history.campaign.seed, "train", run) if seed is None else seed
    return rerun_of(history, id).replace(id=run, seed=seed, source=f"repeat of {id}", repeat=purpose)


def first_seed(history: History, id: str) -> int:
    """The seed of a new experiment: its own, unless all share theirs."""
    return next(iter(history.shared_seeds), derive_seed(history.campaign.seed, "train", id))


def running_repeats(history: History, id: str) -> list[Proposed]:
    return [
        each for each in map(history.reruns.__getitem__, history.repeats_in_flight) if each.rerun_of == id
    ]


def lacks_repeats(history: History, experiment: Experiment) -> bool:
    """Whether it has yet to run, or is running, on some of the seeds of `repeats`."""
    return bool(_missing_seeds(history, experiment))


def due_repeat(history: History) -> Proposed | None:
    """The next run that a change, or the key `repeats`, calls for. No budget holds these back."""
    for experiment in _best_before_changes(history):
        if again := trained_again(history, experiment):
            return again
    for experiment in _leaders(history) if history.confirms_gains else ():
        seed = history.shared_seeds[0]
        has_score = experiment.is_current and history.run_on(experiment, seed)
        if not has_score and (again := run_unless_tried(history, experiment, "search", seed)):
            return again
    for experiment in history.experiments.values() if history.campaign.repeats > 1 else ():
        if missing := _missing_seeds(history, experiment):
            running = {each.seed for each in running_repeats(history, experiment.id)}
            if seeds := [seed for seed in missing if seed not in running]:
                return repeat_of(history, experiment.id, "search", seeds[0])
    return None


def awaits_new_scores(history: History) -> bool:
    """Whether all scores are outdated and the best are being run again, which the agent should know of."""
    return bool(history.best and not history.best.is_current and history.repeats_in_flight)


def trained_again(history: History, experiment: Experiment) -> Proposed | None:
    """A run on the experiment's first seed. None if one is running, or if this driver has tried in vain."""
    return run_unless_tried(history, experiment, "search", experiment.proposal.seed)


def run_unless_tried(
    history: History, experiment: Experiment, purpose: Purpose, seed: int
) -> Proposed | None:
    """As `trained_again`, on any seed."""
    tries = [p.id for p in history.repeats_since_opened if p.rerun_of == experiment.id and p.seed == seed]
    if len(tries) >= _MOST_TRIES or any(
        id not in history.repeats or history.repeats[id].error for id in tries
    ):
        return None
    return repeat_of(history, experiment.id, purpose, seed)


def start_point(history: History) -> Experiment | None:
    """The experiment that ran the first `start` point, or the last one that has continued it."""
    recorded = history.experiments
    latest = (each for each in recorded.values() if history.continued.get(each.id) not in recorded)
    roots = (each for each in latest if not each.proposal.parents)
    # Where the space is learned, a start value could not be given its parameter's type beforehand.
    is_same = eq if history.campaign.learns_space else same
    for point in history.campaign.start[:1]:
        for each in roots:
            if all(name in each.params and is_same(each.params[name], point[name]) for name in point):
                return each
    return None


def _leaders(history: History) -> list[Experiment]:
    """Those that others are compared with: the original, the earlier winner, and the best of each trace."""
    held = (each for trace in history.traces.values() for each in (trace.head, trace.best))
    leaders = (history.original, history.experiments.get(history.last_winner or ""), *held)
    return [each for each in leaders if each and history.can_win(each) and each.id not in history.freed]


def _missing_seeds(history: History, experiment: Experiment) -> list[int]:
    campaign = history.campaign
    if campaign.repeats == 1 or experiment.merit is None or not experiment.is_current:
        return []
    tried = {run.seed for run in experiment.runs if run.version not in history.versions.outdated}
    return [seed for seed in history.shared_seeds if seed not in tried]


def _best_before_changes(history: History) -> list[Experiment]:
    """The outdated experiments that may still be the best, the earlier winner and the start point.

    Scores compare only between two changes. So the best from just before the latest change are taken, and
    apart from them the best of all earlier ones, in case that change came before they were run again.
    """
    outdated = history.versions.outdated
    if not outdated or not history.trains_again_after_a_change:
        return []
    merits: dict[int, dict[str, list[float]]] = {}
    affected = (each for each in history.experiments.values() if each.outdated_by or len(each.runs) > 1)
    for experiment in filter(history.can_win, affected):
        for run in experiment.runs:
            if run.score is not None and run.purpose in ("search", "choose") and run.version in outdated:
                of_change = merits.setdefault(outdated[run.version], {})
                of_change.setdefault(experiment.id, []).append(history.merit(run.score))
    ranks = [(fmean(each), id, change) for change, found in merits.items() for id, each in found.items()]
    latest = max(merits, default=0)
    due = [
        history.experiments[id]
        for is_latest in (True, False)
        for _, id, change in nlargest(
            FINALISTS, (rank for rank in ranks if (rank[2] == latest) == is_latest), key=lambda rank: rank[0]
        )
        if history.experiments[id].outdated_by == change
    ]
    others = (history.experiments.get(history.last_winner or ""), start_point(history))
    return [*due, *(each for each in others if each and not each.is_current)]
