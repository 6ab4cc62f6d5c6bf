"""Fetches the learning curves on which `search.stop` decides."""

from collections.abc import Callable

from branchwork.ledger.events import Stopped
from branchwork.ledger.history import History
from branchwork.search.stopping import stop_decision
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys, StageKeys
from branchwork.store.progress import Curve, Curves, load_curves


class Reviewer:
    def __init__(self, store: Store, history: History, curves_now: Callable[[StageKeys], Curves]) -> None:
        """`curves_now` gives the curves of a stage that may still be running."""
        self._store, self._history, self._curves_now = store, history, curves_now
        self._final: dict[str, Curve] = {}
        self._passed: dict[str, Curve] = {}

    def decision(self, id: str) -> Stopped | None:
        """The entry that stops `id`, if it is due. Raises a StoreError if a curve cannot be fetched."""
        history = self._history
        if not history.campaign.search.stop or id not in history.in_flight or id in history.stops:
            return None
        if (curve := self.curve_of(id)) == self._passed.get(id, {}):
            return None
        decision = stop_decision(history, id, lambda other: curve if other == id else self.curve_of(other))
        self._passed = {other: seen for other, seen in self._passed.items() if other in history.in_flight}
        if decision is None:
            self._passed[id] = curve
        return decision

    def curve_of(self, id: str) -> Curve:
        """What train has reported of `search.stop.metric`."""
        if id in self._final:
            return self._final[id]
        rule = self._history.campaign.search.stop
        assert rule is not None, "only a campaign with search.stop is reviewed"
        place = CampaignKeys(self._history.campaign.name).stage(id, "train")
        if id not in self._history.records:
            return self._curves_now(place).get(str(rule.metric), {})
        self._final[id] = load_curves(self._store, place).get(str(rule.metric), {})
        return self._final[id]
