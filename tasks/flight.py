"""The experiments in flight."""

import threading
from collections import deque

from prefect.futures import PrefectFuture

from branchwork.search.results import StepResult


class Flight:
    """Knows which experiments have ended, in order, without polling."""

    def __init__(self) -> None:
        self._steps: dict[str, tuple[PrefectFuture[StepResult], ...]] = {}
        self._ended: deque[str] = deque()
        self._change = threading.Condition()

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, id: str, *steps: PrefectFuture[StepResult]) -> None:
        """The last of `steps` depends on the others, and gives the experiment's result."""

        def end(_: object) -> None:
            with self._change:
                self._ended.append(id)
                self._change.notify()

        self._steps[id] = steps
        steps[-1].add_done_callback(end)

    def wait(self) -> None:
        with self._change:
            self._change.wait_for(lambda: self._ended)

    def take_ended(self) -> dict[str, StepResult]:
        """Raises what a step raised, which stops the run."""
        results = {}
        while self._ended:
            id = self._ended.popleft()
            for step in self._steps.pop(id):
                results[id] = step.result()
        return results
