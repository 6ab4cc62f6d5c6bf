"""Where the next experiment goes: the budget, the roots, the scheduler's pick and the merge phase."""

from itertools import islice
from math import floor

from branchwork.config.base import Frozen
from branchwork.config.campaign import Budget
from branchwork.config.space import Params
from branchwork.config.units import seconds
from branchwork.errors import UserError
from branchwork.runtime.seeds import derive_seed
from branchwork.search.events import Phase, Proposed
from branchwork.search.history import Experiment, History, Trace, by_merit
from branchwork.search.schedulers import Scheduler, Standing

GIVE_UP_AFTER = 5


class Slot(Frozen):
    """The next experiment, all but the params that an agent is still to choose."""

    id: str
    trace: int
    parents: tuple[str, ...]
    seed: int
    phase: Phase
    fixed: Params
    """The `per: trace` params that it must keep; empty at a root, which draws them."""

    def filled(self, params: Params, *, source: str, token: str | None = None, code: str = "") -> Proposed:
        place = self.model_dump(exclude={"fixed"})
        return Proposed(**place, params=params | self.fixed, source=source, token=token, code=code)


def next_id(history: History) -> str:
    return f"e{history.numbered + 1:04}"


def has_room(history: History, budget: Budget, clock: float) -> bool:
    """Whether `budget` lets another experiment start."""
    if budget.experiments is not None and len(history.proposals) >= budget.experiments:
        return False
    return budget.time is None or clock < seconds(budget.time)


def is_hopeless(history: History) -> bool:
    """Whether the first experiments have all failed, and nothing has succeeded since."""
    first = list(islice(history.proposals, GIVE_UP_AFTER))
    all_recorded = len(first) == GIVE_UP_AFTER and all(id in history.experiments for id in first)
    return all_recorded and history.best is None


def next_slot(history: History, scheduler: Scheduler, clock: float) -> Slot | None:
    """None if nothing may start until more is recorded, or ever, if nothing is in flight."""
    if not has_room(history, history.campaign.budget, clock) or is_hopeless(history):
        return None
    if len(history.traces) < history.campaign.search.traces:
        return _slot(history, len(history.traces), (), "grow")
    phase: Phase = "merge" if _in_merge_share(history, clock) else "grow"
    if phase == "merge":
        if any(history.proposals[id].phase == "grow" for id in history.in_flight):
            return None
        if pair := _merge_pair(history):
            return _slot(history, pair[0].proposal.trace, pair, phase)
    trace = _pick(history, scheduler)
    return _slot(history, trace.id, (trace.head,) if trace.head else (), phase)


def _in_merge_share(history: History, clock: float) -> bool:
    budget, share = history.campaign.budget, history.campaign.search.merge_share
    proposed_before, clock_before = history.round_start
    if budget.experiments is not None:
        merges = floor((budget.experiments - proposed_before) * share + 0.5)
        if budget.experiments - len(history.proposals) <= merges:
            return True
    if budget.time is None:
        return False
    return seconds(budget.time) - clock <= (seconds(budget.time) - clock_before) * share


def _merge_pair(history: History) -> tuple[Experiment, Experiment] | None:
    """The overall best, and the best of each other trace in turn, in order of score."""
    if (best := history.best) is None:
        return None
    others = [t.best for t in history.traces.values() if t.best and t.id != best.proposal.trace]
    others.sort(key=by_merit, reverse=True)
    return (best, others[history.merges % len(others)]) if others else None


def _pick(history: History, scheduler: Scheduler) -> Trace:
    standings = [
        Standing(trace=t.id, proposed=t.proposed, in_flight=t.in_flight, merit=t.head and t.head.merit)
        for t in history.traces.values()
    ]
    seed = derive_seed(history.campaign.seed, "scheduler", next_id(history))
    name = history.campaign.search.scheduler.kind
    try:
        picked = scheduler.pick(standings, seed)
    except Exception as error:
        raise UserError(f"the scheduler {name} raised {type(error).__name__}: {error}") from error
    if picked not in list(history.traces):
        raise UserError(f"the scheduler {name} picked {picked!r:.60}, which is not a trace")
    return history.traces[picked]


def _slot(history: History, trace: int, parents: tuple[Experiment, ...], phase: Phase) -> Slot:
    id, campaign = next_id(history), history.campaign
    if parents:
        source = parents[0].proposal.params
    elif trace in history.traces and not history.traces[trace].failures:
        source = history.traces[trace].latest  # a sibling of a root that is still in flight
    else:
        source = {}  # a first root, or one after a failure that these very params may have caused
    return Slot(
        id=id,
        trace=trace,
        parents=tuple(parent.id for parent in parents),
        seed=derive_seed(campaign.seed, "train", id),
        phase=phase,
        fixed={name: value for name, value in source.items() if campaign.space[name].per == "trace"},
    )
