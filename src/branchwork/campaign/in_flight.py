"""The experiments in flight, each on its way through its stages."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from branchwork.campaign.driver import Driver
from branchwork.campaign.stages import StageRunner
from branchwork.execution.request import StepRequest
from branchwork.store.layout import Stage
from branchwork.store.results import StepResult

WAKE_SECONDS = 0.5
"""How often the loop looks at the progress of running stages."""


@dataclass
class _Experiment:
    stages: list[Stage]
    """Those that have not started."""
    running: StepRequest | None = None
    results: list[StepResult] = field(default_factory=list)


class InFlight:
    def __init__(self, driver: Driver, runner: StageRunner) -> None:
        self._driver, self._runner = driver, runner
        self._unfinished: dict[str, _Experiment] = {}
        self._next_look = time.monotonic() + WAKE_SECONDS
        self.ended: dict[str, StepResult] = {}
        """Experiments whose last stage has ended, or that have failed, in that order."""

    def __len__(self) -> int:
        return len(self._unfinished) + len(self.ended)

    def start(self, id: str, stages: Sequence[Stage]) -> None:
        self._unfinished[id] = _Experiment(list(stages))
        self._submit_next(id)

    def resume(self, id: str) -> None:
        """Start an experiment that an earlier run left unfinished, unless it has been stopped."""
        if result := self._driver.result_if_stopped(id):
            self.ended[id] = result
        else:
            self.start(id, self._driver.stages_of(id))

    def advance(self, seconds: float = 0) -> None:
        """Start the next stage wherever one has ended, waiting that long for one to end."""
        self._collect(seconds)
        for id in [id for id, experiment in self._unfinished.items() if experiment.running is None]:
            self._submit_next(id)
        if time.monotonic() >= self._next_look:
            self._look_at_progress()
            self._next_look = time.monotonic() + WAKE_SECONDS

    def wait_for_one(self) -> None:
        while not self.ended:
            self.advance(WAKE_SECONDS)

    def take_ended(self) -> dict[str, StepResult]:
        ended, self.ended = self.ended, {}
        return ended

    def record_ended(self) -> list[str]:
        """Taking the right to record may be slow, so this also records what has ended in the meantime."""
        self._collect(0)
        return [id for id, result in self.take_ended().items() if self._driver.record(id, result)]

    def _submit_next(self, id: str) -> None:
        experiment = self._unfinished[id]
        earlier = experiment.results[-1] if experiment.results else None
        experiment.running = self._driver.request(id, experiment.stages.pop(0), earlier)
        self._runner.submit(experiment.running)

    def _collect(self, seconds: float) -> None:
        for request, result in self._runner.wait(seconds):
            experiment = self._unfinished[request.experiment]
            experiment.running = None
            experiment.results.append(result)
            self._driver.warn_of_ignored(request, result)
            if result.error or not experiment.stages or request.experiment in self._driver.history.stops:
                self.ended[request.experiment] = _combined(self._unfinished.pop(request.experiment).results)

    def _look_at_progress(self) -> None:
        self._driver.clock.save()
        for experiment in self._unfinished.values():
            if experiment.running and self._driver.review(experiment.running):
                self._runner.stop(experiment.running)


def _combined(results: Sequence[StepResult]) -> StepResult:
    """The last stage's result, with the metrics, the time and the cost of all of them."""
    totals = {name: sum(getattr(each, name) for each in results) for name in ("seconds", "tokens", "cost")}
    metrics = {name: value for each in results for name, value in each.metrics.items()}
    out_of_budget = any(each.out_of_budget for each in results)
    seen = [each.read_parents for each in results if each.read_parents is not None]
    return results[-1].replace(
        **totals, read_parents=max(seen, default=None), metrics=metrics, out_of_budget=out_of_budget
    )
