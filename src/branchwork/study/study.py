"""Ask and tell on a campaign's ledger. A driver's loop and a study's clients both go through this."""

import threading
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from branchwork.config.campaign import Campaign, Search
from branchwork.config.space import Params, same
from branchwork.ledger.events import Entry, Event, Freed, GivenUp, Proposed, Recorded, Stopped
from branchwork.ledger.experiments import by_merit
from branchwork.ledger.history import History
from branchwork.ledger.log import Ledger
from branchwork.runtime.disks import wait_for_room
from branchwork.search.confirming import awaited_traces
from branchwork.search.planning import Slot, build_strategy, next_slot, slot_of
from branchwork.search.step_counts import expects_curves
from branchwork.search.step_limit import stop_at_limit
from branchwork.search.strategy import Root, Strategy
from branchwork.store.layout import StageKeys
from branchwork.store.progress import Curves, load_curves
from branchwork.store.requests import is_remote
from branchwork.store.results import StageResult, validation_scores
from branchwork.study.advice.advisor import Advisor
from branchwork.study.advice.given import PlacedAdvice, traces_for
from branchwork.study.confirmation import next_confirmation
from branchwork.study.early_stopping import Reviewer
from branchwork.study.gate import record_of
from branchwork.study.verdicts import next_verdict

Listener = Callable[[History, Event], None]
"""Is told each entry that this writer appends, once the history has taken it."""
_SCORES_KEPT = 64
"""Experiments whose item scores stay in memory: those that were used last."""
E = TypeVar("E", bound=Event | None)


class _Seen(NamedTuple):
    """Where the ledger stood when the agent was asked."""

    last: Entry | None
    campaign: Campaign
    numbered: int


class Study:
    """One writer of a ledger that may have others, in any process. It may be called from several threads.

    Nothing is locked in the store. Each entry is a conditional create, and a writer that loses the race for
    one takes in what it missed and tries the next number.
    """

    def __init__(
        self,
        ledger: Ledger,
        folder: Path | None,
        clock: Callable[[], float],
        *,
        lease: int = 0,
        listener: Listener = lambda history, event: None,
        advisor: Advisor | None = None,
        curves_now: Callable[[StageKeys], Curves] | None = None,
    ) -> None:
        """Writes nothing.

        Args:
            ledger: Already read.
            folder: Where to look first for a user's agent, strategy or scheduler.
            clock: Gives the seconds that the campaign has run.
            lease: A driver's. Once the ledger shows a higher one, this writer is refused.
            listener: Is told each entry.
            advisor: One that is built already. By default it is built by the first ask.
            curves_now: Gives the curves of a running stage; by default from the store.
        """
        self.ledger, self.history = ledger, ledger.history
        self._folder, self._clock, self._lease, self._listener = folder, clock, lease, listener
        self._given_advisor = advisor
        self._curves_now = curves_now or partial(load_curves, ledger.store)
        self.reviewer = Reviewer(ledger.store, self.history, self._curves_now, clock)
        self._scores: dict[str, Sequence[float]] = {}
        self._strategy: tuple[Search, Strategy] | None = None
        self.lock = threading.RLock()
        """Held while the history is read or extended, but not while the agent chooses a point."""
        self._asking = threading.Lock()

    @cached_property
    def advisor(self) -> Advisor:
        return self._given_advisor or Advisor(self.history.campaign, self.ledger.store, self._folder)

    def ask(self, *, only_repeats: bool = False) -> Proposed | None:
        """Enter the next experiment or repeat in the ledger. None if nothing may start now.

        The agent is asked first, and its answer is appended afterwards, so a slow agent holds up no other
        writer. The answer stands even if others have written meanwhile, unless it no longer fits.

        Args:
            only_repeats: Whether an experiment with new params has to wait. A continuation never does.

        Raises:
            UserError: An agent or the strategy has failed, or runs report no steps for `budget.steps`.
        """
        with self._asking:
            while True:
                with self.lock:
                    self._enter_verdicts()  # a driver may have been killed before it could
                    self.drop_paused(self.reviewer.not_worth_keeping())
                    planned = self._plan()
                    if only_repeats and isinstance(planned, Slot):
                        return None
                    seen = _Seen(self.history.last, self.history.campaign, self.history.numbered)
                    question = None
                    if isinstance(planned, Slot):
                        question = self.advisor.question(self.history, planned, self.reviewer.for_the_agent())
                if isinstance(planned, Proposed):
                    proposal = self.write(partial(_repeat_if_current, planned, seen))
                elif planned and question and (advice := question()):
                    proposal = self.write(partial(self._proposal, planned, advice, seen))
                    self.advisor.name_answer(advice, proposal.id if proposal else None)
                else:
                    return self.write(self._when_nothing_is_new)
                if proposal:
                    self.advisor.save_streams()
                    self.advisor.report_if_due()
                    return proposal

    def tell(self, id: str, result: StageResult, *, queued: float = 0) -> Recorded | None:
        """Put a run that has ended through the gate, and record it. None if it is no longer in flight.

        `result` must be in the store, where later comparisons read its scores. `queued` is for how
        long it waited in a cluster's queue while the clock ran.
        """

        def judge(history: History) -> Recorded | None:
            is_open = not history.result_of(id) and id not in history.given_up
            is_known = id in history.in_flight or id in history.reruns
            if not (is_open and is_known):
                return None
            store, place = self.ledger.store, self.ledger.keys.stage(id, "train")
            curves = {} if is_remote(store) and not expects_curves(history) else load_curves(store, place)
            recorded = record_of(history, id, result, self._scores_of, curves)
            return recorded.replace(queued=queued) if queued else recorded

        with self.lock:
            if result.asked and result.asked.pruned:
                self._stop(Stopped(id=id, **dict(result.asked.pruned)))
            if (recorded := self.write(judge)) and recorded.status == "accepted":
                self._remember(id, result.scores)  # the next of its trace is compared with it
            self._enter_verdicts()
            return recorded

    def add(self, params: Params, source: str) -> Proposed:
        """Enter an experiment whose params are chosen already, with no parent and whatever the budget.

        Raises:
            UserError: The campaign's `where` rules them out.
        """

        def propose(history: History) -> Proposed:
            history.campaign.conditions.check(params)
            suitable = max(traces_for(history, params), key=lambda trace: by_merit(trace.head), default=None)
            slot = slot_of(history, Root(suitable.id if suitable else None))
            return slot.replace(fixed={}).filled(params, source=source)

        return self.write(propose)

    def give_up(self, id: str) -> bool:
        """Take a run out of flight with no result. False if it is no longer in flight."""
        return bool(self.write(lambda history: GivenUp(id=id) if id in history.unfinished else None))

    def should_stop(self, id: str, *, waiting: bool = True) -> bool:
        """Whether `search.stop` or `budget.steps` ends this experiment. If so, that is in the ledger.

        A full store is waited for, if `waiting`.
        """
        with self.lock:
            if expects_curves(self.history) and (stop := self._at_limit(id) or self.reviewer.decision(id)):
                self._stop(stop, waiting=waiting)
            return id in self.history.stops

    def drop_paused(self, ids: Collection[str]) -> None:
        """Give up the `resume` folders of these stopped experiments. They can still train from the start.

        An id whose folder is not kept is passed over. The files go after the driver's next record.
        """

        def entry(history: History) -> Freed | None:
            paused = sorted(history.pauses.kept.intersection(ids))
            return Freed(experiments=(), paused=paused) if paused else None

        if ids:
            self.write(entry)

    def write(self, decide: Callable[[History], E], *, waiting: bool = True) -> E:
        """Append what `decide` returns, unless that is None. A full store is waited for, if `waiting`."""
        with self.lock:
            append = partial(self.ledger.append, decide, driver=self._lease, clock=self._clock())
            entry = wait_for_room(append) if waiting else append()
            if entry:
                self._listener(self.history, entry.event)
            return cast(E, entry.event if entry else None)

    def _enter_verdicts(self) -> None:
        while self.history.pending and self.write(partial(next_verdict, scores_of=self._scores_of)):
            pass

    def _stop(self, stop: Stopped, *, waiting: bool = True) -> None:
        self.write(
            lambda history: stop if stop.id in history.in_flight.keys() - history.stops.keys() else None,
            waiting=waiting,
        )

    def _at_limit(self, id: str) -> Stopped | None:
        return stop_at_limit(
            self.history, id, lambda run: self._curves_now(self.ledger.keys.stage(run, "train"))
        )

    def _scores_of(self, id: str) -> Sequence[float]:
        scores = self._scores.get(id) or validation_scores(self.ledger.store, self.ledger.keys.name, id)
        self._remember(id, scores)
        return scores

    def _remember(self, id: str, scores: Sequence[float]) -> None:
        self._scores.pop(id, None)
        self._scores[id] = scores
        if len(self._scores) > _SCORES_KEPT:
            del self._scores[next(iter(self._scores))]

    def _plan(self) -> Slot | Proposed | None:
        search = self.history.campaign.search
        if self._strategy is None or self._strategy[0] is not search:
            self._strategy = search, build_strategy(search, self._folder)
        planned = next_slot(self.history, self._strategy[1], self._clock(), self._scores_of)
        return (isinstance(planned, Slot) and self.reviewer.continuation(has_other_use=True)) or planned

    def _when_nothing_is_new(self, history: History) -> Proposed | None:
        if awaited_traces(history):
            return None
        return self.reviewer.continuation(has_other_use=False) or next_confirmation(history, self._clock())

    def _proposal(
        self, planned: Slot, advice: PlacedAdvice, seen: _Seen, history: History
    ) -> Proposed | None:
        """`advice` as the next entry. None if what others have written since `seen` rules it out."""
        slot = advice.slot
        if history.last is not seen.last:
            now = self._plan() if history.campaign is seen.campaign else None
            if not isinstance(now, Slot) or now.fixed != planned.fixed:
                return None
            if history.inherits and now.parents != planned.parents:
                return None
            newer = islice(reversed(history.proposals.values()), history.numbered - seen.numbered)
            is_taken = any(same(each.params, advice.params) for each in newer)
            if is_taken or advice.token or slot != planned:
                return None
            slot = now
        return slot.filled(
            advice.params, source=advice.source, token=advice.token, code=history.versions.code
        )


def _repeat_if_current(repeat: Proposed, seen: _Seen, history: History) -> Proposed | None:
    return repeat if history.last is seen.last else None
