"""Which experiment a new one must beat, and the runs that confirm its gain before it is built on."""

from branchwork.ledger.events import Proposed, Purpose
from branchwork.ledger.experiments import Experiment, by_merit
from branchwork.ledger.history import History
from branchwork.runtime.seeds import derive_seed
from branchwork.search.budget import has_room_to_repeat
from branchwork.search.repeats import MOST_SEEDS, run_unless_tried


def rival_of(history: History, proposal: Proposed) -> Experiment | None:
    """The head of its trace, or for a merge the trace's best. Failing that, the original, if that can win."""
    trace, original = history.traces[proposal.trace], history.original
    own = trace.best if len(proposal.parents) > 1 else trace.head
    if original is None and not history.confirms_gains:
        return own
    usable = (each for each in (own, original) if each and history.can_win(each))
    return next((each for each in usable if history.can_build_on(each) and _still_runs(history, each)), None)


def _still_runs(history: History, experiment: Experiment) -> bool:
    """False if it has failed on all the shared seeds, as it may after a change."""
    runs = [history.run_on(experiment, seed) for seed in history.shared_seeds]
    return not runs or any(run is None or run.score is not None for run in runs)


def further_seeds(history: History) -> list[int]:
    """The same sequence for all, so that a rival's runs serve again. Empty under `confirm: 0`."""
    count = 0 if history.campaign.confirm == 0 else MOST_SEEDS
    return [derive_seed(history.campaign.seed, "confirm", number) for number in range(count)]


def next_to_judge(history: History) -> list[Experiment]:
    """The best pending experiment of each trace. The others wait, since it may become their rival."""
    best_first = sorted((history.experiments[id] for id in history.pending), key=by_merit, reverse=True)
    leaders: dict[int, Experiment] = {}
    for each in best_first:
        leaders.setdefault(each.proposal.trace, each)
    return list(leaders.values())


def due_confirming_run(history: History, clock: float) -> Proposed | None:
    """The next run that a verdict needs. Call it once all verdicts that can be given are in the ledger.

    It is held back by `budget.time` and `budget.steps`, unless the campaign would then have no winner.
    """
    if not history.pending or (
        history.best and not has_room_to_repeat(history, history.campaign.budget, clock)
    ):
        return None
    seeds: list[tuple[int, Purpose]] = [(seed, "search") for seed in history.shared_seeds]
    seeds += [(seed, "confirm") for seed in further_seeds(history)]
    for experiment in next_to_judge(history):
        pair = list(filter(None, (experiment, rival_of(history, experiment.proposal))))
        for seed, purpose in seeds:
            if lacking := [each for each in pair if history.run_on(each, seed) is None]:
                runs = (run_unless_tried(history, each, purpose, seed) for each in lacking)
                if run := next(filter(None, runs), None):
                    return run
                break
    return None


def awaited_traces(history: History) -> set[int]:
    """The traces with a verdict on its way. With no run in flight, the budget has left none to wait for."""
    return {history.proposals[id].trace for id in history.pending if history.repeats_in_flight}
