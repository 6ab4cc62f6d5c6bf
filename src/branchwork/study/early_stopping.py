"""Fetches the learning curves on which `search.stop` decides."""

from collections.abc import Callable
from logging import getLogger

from branchwork.ledger.events import Stopped
from branchwork.ledger.history import History
from branchwork.search.stopping import stop_decision, trade_offs
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys, StageKeys
from branchwork.store.progress import Curve, Curves, load_curves


class Reviewer:
    def __init__(self, store: Store, history: History, curves_now: Callable[[StageKeys], Curves]) -> None:
        """`curves_now` gives the curves of a stage that may still be running."""
        self._store, self._history, self._curves_now = store, history, curves_now
        self._final: dict[str, Curves] = {}
        self._passed: dict[str, Curves] = {}
        self._names: list[str] = []
        self._warned: set[str] = set()

    def decision(self, id: str) -> Stopped | None:
        """The entry that stops `id`, if it is due. Raises a StoreError if a curve cannot be fetched."""
        history = self._history
        if not history.campaign.stopping or id not in history.in_flight or id in history.stops:
            return None
        if (curves := self._curves_of(id)) == self._passed.get(id, {}):
            return None
        decision = stop_decision(history, id, lambda other: curves if other == id else self._curves_of(other))
        self._passed = {other: seen for other, seen in self._passed.items() if other in history.in_flight}
        if decision is None:
            self._passed[id] = curves
        return decision

    def curve_of(self, id: str) -> Curve:
        """What train has reported of `search.stop.metric`."""
        return self._curves_of(id).get(self._names[0], {})

    def _curves_of(self, id: str) -> Curves:
        """Those that stopping reads."""
        campaign = self._history.campaign
        assert campaign.stopping is not None, "only a campaign with search.stop is reviewed"
        if (names := [str(campaign.stopping.metric), *trade_offs(campaign)]) != self._names:
            self._names, self._final = names, {}
        if id in self._final:
            return self._final[id]
        place, recorded = CampaignKeys(campaign.name).stage(id, "train"), self._history.records.get(id)
        stored = load_curves(self._store, place) if recorded else self._curves_now(place)
        curves = {name: stored[name] for name in names if name in stored}
        if recorded:
            self._final[id] = curves
        if recorded and recorded.merit is not None:
            for name in {*names[1:]} - curves.keys() - self._warned:
                self._warned.add(name)
                message = "search.stop: no experiment is stopped unless train reports the objective %s early"
                getLogger(__name__).warning(message, name)
        return curves
