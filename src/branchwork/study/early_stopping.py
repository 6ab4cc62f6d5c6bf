"""Applies `search.stop`: fetches the learning curves, and hands them to the rule."""

from collections.abc import Callable
from logging import getLogger

from branchwork.ledger.events import Proposed, Stopped
from branchwork.ledger.history import History
from branchwork.search.repeats import continuation_of
from branchwork.search.step_counts import expects_curves
from branchwork.search.stopping import stop_decision, trade_offs
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys, StageKeys
from branchwork.store.progress import Curve, Curves, load_curves
from branchwork.study.forecast import decisions
from branchwork.study.forecast.forecaster import Forecast, Forecaster


class Reviewer:
    """Call it under the study's lock. Each method raises a StoreError if a curve cannot be fetched."""

    def __init__(
        self,
        store: Store,
        history: History,
        curves_now: Callable[[StageKeys], Curves],
        clock: Callable[[], float],
    ) -> None:
        """`curves_now` gives the curves of a stage that may still be running."""
        self._store, self._history, self._curves_now, self._clock = store, history, curves_now, clock
        self._forecaster = Forecaster(history, self._curves_of)
        self._final: dict[str, Curves] = {}
        self._passed: dict[str, object] = {}
        """For each experiment in flight, what it had shown when it was last allowed to go on."""
        self._names: list[str] = []
        self._warned: set[str] = set()

    def decision(self, id: str) -> Stopped | None:
        """The entry that stops `id`, if it is due."""
        history = self._history
        if not (rule := history.campaign.stopping) or id not in history.in_flight or id in history.stops:
            return None
        self._passed = {other: seen for other, seen in self._passed.items() if other in history.in_flight}
        if rule.kind == "model":
            return self._by_the_model(id, rule.grace or 0) if self._has_a_model else None
        if (curves := self._curves_of(id)) == self._passed.get(id, {}):
            return None
        decision = stop_decision(history, id, lambda other: curves if other == id else self._curves_of(other))
        if decision is None:
            self._passed[id] = curves
        return decision

    def for_the_agent(self) -> Forecast | None:
        """The forecast, once any experiment has been stopped. Until then the scores say it all."""
        return self._forecaster.forecast() if self._history.stops and self._has_a_model else None

    def continuation(self, *, has_other_use: bool) -> Proposed | None:
        """The entry that takes up a stopped experiment again, if that is the best use of the budget.

        `has_other_use` says whether a new experiment could start instead.
        """
        if (forecast := self.for_the_agent()) is None:
            return None
        id = decisions.to_continue(self._history, self._clock(), forecast, has_other_use=has_other_use)
        return continuation_of(self._history, id) if id else None

    def not_worth_keeping(self) -> set[str]:
        """The paused experiments whose `resume` folders can go."""
        forecast = self.for_the_agent() if len(self._history.pauses.kept) > decisions.MOST_PAUSED else None
        return decisions.not_worth_keeping(self._history, forecast) if forecast else set()

    def curve_of(self, id: str) -> Curve:
        """What train has reported of `search.stop.metric`."""
        return self._curves_of(id).get(self._names[0], {})

    @property
    def _has_a_model(self) -> bool:
        """Where children inherit, a score says little of where it leads, and the search drops traces."""
        history, rule = self._history, self._history.campaign.stopping
        return bool(rule and rule.kind == "model" and not history.inherits and expects_curves(history))

    def _by_the_model(self, id: str, grace: float) -> Stopped | None:
        """A run is judged once at each rung. The first is the winner's baseline, and is never stopped."""
        history, forecaster = self._history, self._forecaster
        if id == history.first or (reading := forecaster.reading()) is None:
            return None
        curve = (curves := self._curves_of(id)).get(reading.metric, {})
        if not curve or not grace <= (step := next(reversed(curve))) < reading.length:
            return None
        if curve[step] is None:
            return decisions.stop_if_diverged(history, reading, id, curve)
        earlier = history.stops.get(history.proposals[id].continues or "")
        rungs = reading.rungs[: reading.reached(curve)]
        if (
            not rungs
            or rungs[-1] == self._passed.get(id)
            or rungs[-1] < grace
            or (earlier and rungs[-1] <= earlier.step)
        ):
            return None
        forecast, position = forecaster.forecast(id), forecaster.positions([id])
        self._passed[id] = rungs[-1]
        if forecast is None or not len(position):
            return None
        if decision := decisions.stop_by_forecast(history, self._clock(), forecast, id, position, curves):
            del self._passed[id]  # it may not reach the ledger
        return decision

    def _curves_of(self, id: str) -> Curves:
        """Those that stopping reads."""
        campaign = self._history.campaign
        assert campaign.stopping is not None, "only a campaign with search.stop is reviewed"
        is_model = campaign.stopping.kind == "model"
        others = sorted(self._history.trainings.step_curves) if is_model else trade_offs(campaign)
        if (names := [str(campaign.stopping.metric), *others]) != self._names:
            self._names, self._final = names, {}
        if id in self._final:
            return self._final[id]
        place, recorded = CampaignKeys(campaign.name).stage(id, "train"), self._history.records.get(id)
        stored = load_curves(self._store, place) if recorded else self._curves_now(place)
        curves = {name: stored[name] for name in names if name in stored}
        if recorded:
            self._final[id] = curves
        if recorded and recorded.merit is not None and not is_model:
            for name in {*names[1:]} - curves.keys() - self._warned:
                self._warned.add(name)
                message = "search.stop: no experiment is stopped unless train reports the objective %s early"
                getLogger(__name__).warning(message, name)
        return curves
