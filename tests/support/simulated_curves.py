"""Runs a campaign through its real loop in simulated time, with no processes and no files.

run = simulate(lambda params: [params["x"] * epoch for epoch in (1, 2, 3)], space, budget={"steps": 30})
"""

import heapq
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from branchwork.campaign import loop
from branchwork.campaign.driver import Driver
from branchwork.campaign.stages import Ended
from branchwork.campaign.takeover import take_over
from branchwork.config.campaign import Campaign
from branchwork.config.space import Params
from branchwork.execution.request import StageRequest
from branchwork.ledger.history import History
from branchwork.store.progress import add_point, save_curves
from branchwork.store.results import StageResult, save_result
from branchwork.workloads import Plan
from support.simulation import MemoryStore, make_setup

CurveOf = Callable[[Params], Sequence[float]]


@dataclass
class Training:
    request: StageRequest
    curve: Sequence[float]
    """All of it, including the epochs that are never run."""
    seconds_an_epoch: float
    started: float
    ended: float = math.inf
    epochs: int = 0
    score: float | None = None
    """Its last value, unless it was stopped or that is not finite."""


class Simulated(NamedTuple):
    history: History
    trainings: list[Training]
    """In the order in which they ended."""


@dataclass
class _Clock:
    seconds: float = 0

    def start(self) -> None:
        pass

    def save(self) -> None:
        pass


@dataclass
class _Runner:
    """A StageRunner that makes each epoch's report at its simulated time, and asks whether to stop there."""

    driver: Driver
    curve_of: CurveOf
    seconds_an_epoch: Callable[[Params], float]
    capacity: int
    metric: str
    ended: list[Training] = field(default_factory=list)
    _due: list[tuple[float, str, Training, Any, ExitStack]] = field(default_factory=list)

    def slots(self, campaign: Campaign) -> int:
        return campaign.search.parallel or self.capacity

    def submit(self, request: StageRequest) -> None:
        params, now, attached = dict(request.params), self.driver.clock.seconds, ExitStack()
        training = Training(request, self.curve_of(params), self.seconds_an_epoch(params), now)
        live = attached.enter_context(self.driver.live.attach(request.place))
        heapq.heappush(
            self._due, (now + training.seconds_an_epoch, request.experiment, training, live, attached)
        )

    def wait(self, seconds: float) -> list[Ended]:
        clock, ended = self.driver.clock, []
        while self._due and (self._due[0][0] <= clock.seconds or (seconds and not ended)):
            clock.seconds, id, training, live, attached = heapq.heappop(self._due)
            training.epochs += 1
            live.curves = {name: dict(curve) for name, curve in live.curves.items()}
            add_point(live.curves, training.epochs, {self.metric: training.curve[training.epochs - 1]})
            stopped = self.driver.study.should_stop(id)
            if stopped or training.epochs == len(training.curve):
                save_curves(self.driver.setup.store, training.request.place, live.curves)
                attached.close()
                ended.append(self._end(training, stopped))
            else:
                due = clock.seconds + training.seconds_an_epoch
                heapq.heappush(self._due, (due, id, training, live, attached))
        return ended

    def stop(self, request: StageRequest) -> None:
        """Its next report finds the decision in the ledger."""

    def record(self, write: Callable[[], list[str]]) -> None:
        write()

    def _end(self, training: Training, stopped: bool) -> Ended:
        request, last = training.request, training.curve[training.epochs - 1]
        training.ended = self.driver.clock.seconds
        self.ended.append(training)
        result = StageResult(
            request=request.digest,
            code=request.code,
            seconds=training.ended - training.started,
            stopped=stopped,
        )
        if not stopped and math.isfinite(last):
            training.score, result = last, result.replace(scores=(last,))
        elif not stopped:
            result = result.replace(error="the score is not finite")
        return Ended(request, save_result(self.driver.setup.store, request.place, result))


def simulate(
    curve_of: CurveOf,
    space: dict[str, Any],
    *,
    slots: int = 1,
    seconds_an_epoch: Callable[[Params], float] = lambda params: 1,
    metric: str = "accuracy",
    **keys: Any,
) -> Simulated:
    """Tune a function that reports each value of its curve, returns the last one, and cannot resume.

    Args:
        curve_of: The values after epochs 1, 2 and so on. They may be NaN, and the length may vary.
        space: As in a campaign file.
        slots: How many trainings the machine has room for.
        seconds_an_epoch: The simulated time between two reports.
        metric: The curve's name.
        **keys: Other keys of a campaign file, such as `budget` and `seed`. All have their usual defaults,
            except that `confirm` is 0.
    """
    plan = Plan(stages=("train",), inherits=False)
    keys = {"agent": "auto", **keys, "search": {"traces": None} | keys.get("search", {})}
    with take_over(make_setup(MemoryStore(), plan=plan, space=space, **keys), lambda *_: None) as driver:
        driver.clock = _Clock()
        runner = _Runner(driver, curve_of, seconds_an_epoch, slots, metric)
        loop.search(driver, runner)
        return Simulated(driver.history, runner.ended)
