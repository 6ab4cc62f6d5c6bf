"""Checks for your own strategy: call `check_strategy` from a test."""

import random
from collections.abc import Mapping
from copy import deepcopy
from datetime import UTC, datetime
from typing import Any

from branchwork.config.campaign import Campaign
from branchwork.config.space import active
from branchwork.errors import UserError
from branchwork.ledger.events import Entry, Event, Opened, Proposed, Recorded
from branchwork.ledger.experiments import by_merit
from branchwork.ledger.history import History
from branchwork.ledger.stored_campaign import StoredCampaign
from branchwork.search.planning import Slot, next_slot
from branchwork.search.strategy import Strategy
from branchwork.store.layout import FORMAT

__all__ = ["check_strategy"]

_SPACE = {"x": {"low": 0, "high": 1}}
_MOST_RUNS_EACH = 100
_CASES = [(1, 0.0, True), (4, 0.0, True), (3, 0.3, True), (3, 0.3, False), (2, 1.0, True)]
"""The slots, the share of runs that fail, and whether children inherit."""


def check_strategy(
    strategy: Strategy, space: Mapping[str, Any] | None = None, *, experiments: int = 24
) -> None:
    """Run made-up campaigns, with failures and results that arrive out of order.

    Args:
        strategy: A new instance.
        space: As in a campaign file. A strategy that gives `params` needs its own.
        experiments: The budget of each campaign.

    Raises:
        AssertionError: The strategy raised, decided what cannot be done, kept state, or never ended.
    """
    keys = {"name": "check", "workload": "check", "budget": {"experiments": experiments}}
    name = f"{type(strategy).__module__}:{type(strategy).__name__}"
    campaign = Campaign.model_validate(keys | {"space": space or _SPACE, "search": {"strategy": name}})
    unused = deepcopy(strategy)
    for slots, failing, inherits in _CASES:
        try:
            _MadeUpCampaign(campaign, inherits).search(strategy, unused, slots, failing)
        except UserError as error:
            raise AssertionError(str(error)) from error


class _MadeUpCampaign:
    def __init__(self, campaign: Campaign, inherits: bool) -> None:
        self._history, self._random = History(), random.Random(0)
        self._enter(Opened(campaign=StoredCampaign.of(campaign), inherits=inherits))

    def search(self, strategy: Strategy, unused: Strategy, slots: int, failing: float) -> None:
        history = self._history
        while True:
            planned = self._next(strategy)
            if planned != self._next(deepcopy(unused)):
                raise AssertionError("decide must depend on the view alone; take randomness from view.seed")
            if len(history.reruns) > _MOST_RUNS_EACH * len(history.proposals):
                raise AssertionError("the strategy repeats experiments without end")
            if planned and len(history.unfinished) < slots:
                self._enter(self._filled(planned) if isinstance(planned, Slot) else planned)
            elif history.unfinished:
                self._enter(self._outcome(self._random.choice(history.unfinished), failing))
            elif history.proposals:
                return
            else:
                raise AssertionError("the strategy starts no experiment")

    def _next(self, strategy: Strategy) -> Slot | Proposed | None:
        records = self._history.records
        return next_slot(
            self._history, strategy, self._history.clock, lambda id: [records[id].result.score or 0]
        )

    def _filled(self, slot: Slot) -> Proposed:
        space = self._history.campaign.space
        drawn = {name: axis.from_unit(self._random.random()) for name, axis in space.items()}
        return slot.filled(active(space, drawn | slot.fixed), source="check")

    def _outcome(self, id: str, failing: float) -> Recorded:
        if self._random.random() < failing:
            return Recorded(id=id, status="failed", error="a made-up failure")
        score, head = self._random.random(), self._history.traces[self._history.proposal(id).trace].head
        return Recorded(
            id=id, status="accepted" if score > by_merit(head) else "rejected", score=score, count=1
        )

    def _enter(self, event: Event) -> None:
        number = self._history.last.number + 1 if self._history.last else 1
        now = datetime.now(UTC)
        self._history.apply(
            Entry(format=FORMAT, number=number, time=now, clock=number, driver=1, event=event)
        )
