"""Fits the model of the curves to a campaign's runs. The same ledger and curves give the same forecast."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest
from itertools import islice
from logging import getLogger
from statistics import median

import numpy as np

from branchwork.agents.gp.curves import CurveModel, Prediction
from branchwork.agents.gp.encoding import Encoding
from branchwork.agents.gp.threads import one_blas_thread
from branchwork.agents.scaling import Array
from branchwork.agents.transfer import EarlierModels
from branchwork.ledger.experiments import Experiment, by_merit
from branchwork.ledger.history import History
from branchwork.search.budget import training_length
from branchwork.search.stopping import is_up_to_date
from branchwork.store.progress import Curves
from branchwork.study.advice.supervised import as_earlier
from branchwork.study.forecast.reading import Finished, Reading, reading_of

SMALL_BUDGET = 8
"""One curve cannot show how curves differ, so a forecast waits for two scores. But under a budget of fewer
steps than this many trainings have, a second whole training is too dear."""
FIRST, BEST, FURTHEST, NEWEST = 15, 30, 30, 60
"""The model knows this many of the first experiments, of the best, of the stopped ones that came furthest,
and of the newest, so that its cost stops growing."""
FIRST_FIT, REFIT_AFTER = 4, 1.25
"""The lengthscales are fitted to this many experiments, and again whenever there are that many times more."""
NEAR = 0.15
"""Points are near if their features differ by this much on average."""


@dataclass(frozen=True)
class Inputs:
    """Turns positions into what the model takes."""

    encoding: Encoding
    earlier: EarlierModels | None

    def __call__(self, positions: Array) -> tuple[Array, Array]:
        features = self.encoding.features(positions, [None])
        if not self.earlier:
            return features, np.zeros((len(positions), 0))
        return features, self.earlier.terms(positions, np.ones((1, 1)))[1]


@dataclass(frozen=True)
class Forecast:
    """The model at one moment, with the runs that it knows. It never changes, so any thread may use it."""

    model: CurveModel
    reading: Reading
    inputs: Inputs
    best: float
    """The merit to beat."""
    ids: Sequence[str]
    positions: Array
    values: Array
    failures: Array
    """The positions of the experiments that have failed."""
    safe: Array
    """Those of the experiments that have come past the step at which others fail."""
    pending: Array
    """The positions of the experiments in flight."""

    @cached_property
    def expected(self) -> Prediction:
        """For each of `ids`."""
        return self.predict(self.positions, self.values)

    @cached_property
    def level(self) -> float:
        """`best` on the model's scale, less what seems to be luck, since similar params have scored less."""
        level = float(self.model.scaled(np.array(self.best)))
        has_score = np.isfinite(self.values[:, -1])
        return min(level, float(self.predict(self.positions[has_score]).mean.max()))

    @property
    def merits(self) -> Array:
        """The expected merit at each of `positions`, on the model's scale."""
        return self.expected.mean

    def predict(self, positions: Array, values: Array | None = None) -> Prediction:
        return self.model.predict(*self.inputs(positions), values)

    def rate(self, positions: Array) -> Array:
        """What a new experiment is expected to gain. It is less near failed and running ones."""
        features, terms = self.inputs(positions)
        gain = self.model.predict(features, terms).improvement(max(self.level, self.merits.max()))
        gain *= self.safety(positions)
        if len(self.pending):
            gain *= (1 - np.exp(-((self._distances(features, self.pending) / NEAR) ** 2))).prod(axis=1)
        return gain

    def safety(self, positions: Array) -> Array:
        """From about 1 where the nearest experiments have trained well, to about 0 where they have failed."""
        if not len(self.failures):
            return np.ones(len(positions))
        features = self.inputs.encoding.features(positions, [None])
        failed = (self._distances(features, self.failures) ** -4).sum(axis=1)
        safe = (self._distances(features, self.safe) ** -4).sum(axis=1)
        return np.asarray((safe / (safe + failed)) ** 8)

    def _distances(self, features: Array, positions: Array) -> Array:
        offsets = features[:, None] - self.inputs.encoding.features(positions, [None])
        return np.asarray(np.sqrt((offsets**2).mean(axis=2)) + 1e-9)


class Forecaster:
    """Keeps what it has worked out for as long as that holds. Call it under the study's lock."""

    def __init__(self, history: History, curves_of: Callable[[str], Curves]) -> None:
        """`curves_of` gives the curves of an experiment, whether it is recorded or in flight."""
        self._history, self._curves_of = history, curves_of
        self._campaign: object = None
        self._state: object = None
        self._reading: Reading | None = None
        self._rows: dict[str, tuple[Array, Array] | None] = {}
        self._fit: tuple[object, Array | None] = None, None
        self._latest: tuple[object, Forecast | None] = None, None
        self._has_warned = False

    def reading(self) -> Reading | None:
        """How curves are read. None while nothing can be forecast. Raises as `forecast` does."""
        history = self._history
        state = (
            history.opened,
            history.campaign,
            history.versions.code,
            len(history.experiments),
            len(history.repeats),
        )
        if state != self._state:
            self._catch_up()
            self._state = state
        return self._reading

    def forecast(self, judging: str | None = None) -> Forecast | None:
        """From the recorded experiments and those in flight. None while there is nothing to go by.

        Args:
            judging: An experiment in flight, which is left out, and so is the one that it continues.

        Raises:
            StoreError: A curve cannot be fetched.
        """
        history = self._history
        if (reading := self.reading()) is None:
            return None
        running = [id for id in history.in_flight if id != judging]
        reached = {id: reading.reached(self._curves_of(id).get(reading.metric, {})) for id in running}
        begun = (history.proposals[id] for id in history.in_flight if id == judging or reached[id])
        left_out = {each.continues for each in begun if each.continues}
        if (key := (self._state, reached, left_out)) != self._latest[0]:
            ids = [each.id for each in self._known if each.id not in left_out]
            self._latest = key, self._build_if_sound(reading, ids, running)
        return self._latest[1]

    def positions(self, ids: Iterable[str]) -> Array:
        """A row for each experiment's params, unless the space has changed and has no place for them."""
        points = (self._history.in_current_space(self._history.proposals[id].params) for id in ids)
        return self._inputs.encoding.positions([x for x in points if x is not None])

    def _catch_up(self) -> None:
        history, campaign = self._history, self._history.campaign
        if self._campaign != (history.opened, campaign):
            encoding, earlier = Encoding(campaign.space, []), as_earlier(history.earlier.values())
            with one_blas_thread():
                self._inputs = Inputs(encoding, EarlierModels(encoding, earlier) if earlier else None)
            self._campaign, self._rows = (history.opened, campaign), {}
        self._known = self._shortlist(len(history.experiments))
        finished = [each for each in self._known if each.merit is not None]
        rule, reading, best = campaign.stopping, None, history.best
        if rule and campaign.space and len(finished) >= _fewest_scores(history) and best and best.is_current:
            named = [rule.metric] if rule.metric else []
            metrics = (
                named if campaign.search.stop.metric else [*named, *sorted(history.trainings.step_curves)]
            )
            runs = [Finished(self._curves_of(each.id), self._merit(each)) for each in finished]
            reading = reading_of(runs, dict.fromkeys(metrics), history.merit(1))
        if reading != self._reading:
            self._reading, self._rows = reading, {}

    def _shortlist(self, count: int) -> list[Experiment]:
        """Those of the first `count` recorded experiments that the model is to know, in record order."""
        history = self._history
        first = list(islice(history.experiments.values(), count))
        continued = {each.proposal.continues for each in first}
        usable = [e for e in first if e.id not in continued and is_up_to_date(history, e.id)]
        usable = [each for each in usable if each.runs[0].version not in history.versions.outdated]
        stopped = (each for each in reversed(usable) if each.result.status == "stopped")
        kept = [
            *usable[:FIRST],
            *nlargest(BEST, (each for each in usable if each.merit is not None), key=by_merit),
            *nlargest(FURTHEST, stopped, key=lambda each: history.stops[each.id].step),
            *usable[-NEWEST:],
        ]
        ids = {each.id for each in kept}
        return [each for each in usable if each.id in ids]

    def _merit(self, experiment: Experiment) -> float:
        """That of the run whose curve is read."""
        return self._history.merit(experiment.runs[0].score or 0.0)

    def _row(self, reading: Reading, id: str) -> tuple[Array, Array] | None:
        """Its position and its values. Those of a failure are all NaN."""
        if id in self._rows:
            return self._rows[id]
        recorded, stop = self._history.experiments.get(id), self._history.stops.get(id)
        curve = self._curves_of(id).get(reading.metric, {})
        if stop:  # how much further it came depends on timing
            curve = {step: value for step, value in curve.items() if step <= stop.step}
        merit = self._merit(recorded) if recorded and recorded.merit is not None else None
        values = reading.values({} if self._has_failed(id) else curve, merit)
        row = next(((position, values) for position in self.positions([id])), None)
        if recorded:
            self._rows[id] = row
        return row

    def _has_failed(self, id: str) -> bool:
        recorded, stop = self._history.experiments.get(id), self._history.stops.get(id)
        has_diverged = stop and stop.value is None and stop.bar is not None and stop.expected is None
        return bool(has_diverged or (recorded and recorded.result.status == "failed"))

    def _table(self, reading: Reading, ids: Sequence[str]) -> tuple[list[str], Array, Array] | None:
        """The ids, positions and values of those that have any."""
        rows = {id: row for id in ids if (row := self._row(reading, id))}
        values = np.array([row[1] for row in rows.values()]).reshape(len(rows), len(reading.rungs) + 1)
        if not np.isfinite(values[:, -1]).any():
            return None
        has_any = np.isfinite(values[:, 0])
        positions = np.array([row[0] for row in rows.values()])
        return [id for id, has in zip(rows, has_any, strict=True) if has], positions[has_any], values[has_any]

    def _scheduled_fit(self, reading: Reading) -> Array | None:
        """When a fit is due depends on the records alone, so a resumed campaign has the same one."""
        count, due, recorded = 0, FIRST_FIT, len(self._history.experiments)
        while due <= recorded:
            count, due = due, math.ceil(due * REFIT_AFTER)
        if (key := (self._campaign, self._history.versions.code, reading, count)) != self._fit[0]:
            table = self._table(reading, [each.id for each in self._shortlist(count)])
            self._fit = key, CurveModel(*self._inputs(table[1]), table[2]).fitted() if table else None
        return self._fit[1]

    def _build_if_sound(self, reading: Reading, recorded: list[str], running: list[str]) -> Forecast | None:
        """The same curves would fail again after a resume, so a numerical error must not end the campaign."""
        with one_blas_thread(), np.errstate(all="ignore"), suppress(np.linalg.LinAlgError, OverflowError):
            forecast = self._build(reading, recorded, running)
            if forecast is None or np.isfinite(forecast.expected).all():
                return forecast
        if not self._has_warned:
            self._has_warned = True
            getLogger(__name__).warning(
                "search.stop: the model cannot be fitted to the curves of %s; it stops no run until it can",
                reading.metric,
            )
        return None

    def _build(self, reading: Reading, recorded: list[str], running: list[str]) -> Forecast | None:
        if (table := self._table(reading, [*recorded, *running])) is None:
            return None
        ids, positions, values = table
        model = CurveModel(*self._inputs(positions), values, self._scheduled_fit(reading))
        failed = [each for each in self._known if self._has_failed(each.id)]
        fails_at = median([each.result.last_step or 0 for each in failed] or [0])
        return Forecast(
            model,
            reading,
            self._inputs,
            by_merit(self._history.best),
            ids,
            positions,
            values,
            failures=self.positions(each.id for each in failed),
            safe=positions[np.isfinite(values[:, bisect_right(reading.rungs, fails_at)])],
            pending=self.positions(running),
        )


def _fewest_scores(history: History) -> int:
    steps, length = history.campaign.budget.steps, training_length(history)
    return 1 if steps and length and steps < SMALL_BUDGET * length else 2
