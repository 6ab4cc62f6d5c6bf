"""Fetches the learning curves on which `search.stop` decides, and tidies up after a stop."""

from branchwork.search.events import Stopped
from branchwork.search.history import History
from branchwork.search.stopping import stop_decision
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys
from branchwork.store.mirror import delete_mirror
from branchwork.store.progress import Curve, load_curves
from branchwork.store.results import StepResult, find_result


class Reviewer:
    def __init__(self, store: Store, keys: CampaignKeys, history: History) -> None:
        self._store, self._keys, self._history = store, keys, history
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
        curve = load_curves(self._store, self._keys.stage(id, "train")).get(str(rule.metric), {})
        if id in self._history.experiments:
            self._final[id] = curve
        return curve

    def has_trained(self, id: str) -> bool:
        """Whether train has ended, so that there is nothing left to stop."""
        return find_result(self._store, self._keys.stage(id, "train")) is not None

    def abandon(self, id: str) -> StepResult:
        """The result of a stopped experiment whose step ended with an earlier driver."""
        place = self._keys.stage(id, "train")
        delete_mirror(self._store, place.resume)
        seconds = float(self._store.get(place.elapsed) or 0)
        return find_result(self._store, place) or StepResult(stopped=True, seconds=seconds)
