"""Simulated campaigns in which each run takes a given time."""

from branchwork.campaign import loop
from branchwork.store.results import StageResult
from support.simulation import ScriptedStages, noisy_scores


class _TimedStages(ScriptedStages):
    def __init__(self, run, duration, outcome, slots):
        super().__init__(run.store, self._answer, slots, self._first_to_end)
        self._run, self._duration, self._outcome, self._ends = run, duration, outcome, {}

    def submit(self, request):
        proposal = self._run.history.proposal(request.experiment)
        if request.method == "train":
            self._ends[proposal.id] = self._run.driver.clock.seconds + self._duration(proposal)
        super().submit(request)

    def _answer(self, request):
        if request.method != "evaluate":
            return StageResult()
        return self._outcome(self._run.history.proposal(request.experiment))

    def _first_to_end(self, ids):
        id = min(ids, key=self._ends.get)
        self._run.pass_time(max(self._ends[id] - self._run.driver.clock.seconds, 0))
        return id


def search_in_simulated_time(run, duration, slots, outcome=noisy_scores):
    """Spend the budget of the `Simulation`. `duration` and `outcome` are given each run's proposal."""
    run.driver.clock.start = lambda: None
    loop.search(run.driver, _TimedStages(run, duration, outcome, slots))
    return run
