"""Running the test stage for the winner, and for the original where the two are compared."""

from collections.abc import Sequence

from branchwork.campaign.driver import Driver
from branchwork.campaign.final_budget import run_within_budget
from branchwork.campaign.stages import StageRunner
from branchwork.errors import CampaignFailed
from branchwork.ledger.events import INITIAL, Loser, Tested
from branchwork.ledger.history import History
from branchwork.ledger.runs import checkpoint_of
from branchwork.report.wording import error_summary
from branchwork.store.results import StageResult
from branchwork.study.conclusion import Measured, can_return_to_the_original, conclude
from branchwork.study.fresh_runs import comparable_original, compared_runs, is_deterministic

RETRIES = 2
"""Of a failed test that would change the result, since a single crash must not do that."""


class _Tests:
    """The results of the test stage, by run. One that the store holds is not run again."""

    def __init__(self, driver: Driver, runner: StageRunner) -> None:
        self._driver, self._runner = driver, runner
        self.results: dict[str, StageResult] = {}

    def run(self, runs: Sequence[str], attempts: int = 1) -> None:
        slots = self._runner.slots(self._driver.history.campaign)
        for _ in range(attempts):
            left = [run for run in runs if not self.has_passed(run)]
            for start in range(0, len(left), slots):
                batch = left[start : start + slots]
                self.results |= run_within_budget(self._driver, self._runner, batch, "test")

    def has_passed(self, run: str) -> bool:
        return run in self.results and not self.results[run].error

    def of(self, id: str) -> StageResult:
        """The test of the checkpoint that is exported for an experiment."""
        return self.results[_main_run(self._driver.history, id)]


def run_tests(driver: Driver, runner: StageRunner, winner: str) -> Tested:
    """The ledger's entry for the test of the chosen experiment. It may name the original in its place.

    Raises:
        CampaignFailed: The test failed, and the original cannot take its place.
    """
    history, tests = driver.history, _Tests(driver, runner)
    tests.run([_main_run(history, winner)])
    if tests.of(winner).error and (loser := _retry(history, tests, winner)):
        tested = _conclusion(driver, tests, history.first).replace(loser=loser)
    else:
        tested = _conclusion(driver, tests, winner)
    exported = tests.results.get(_main_run(history, tested.winner))
    return tested.replace(
        code=driver.versions.save(tests.of(winner) if exported is None else exported),
        metrics=exported.metrics if exported else {},
        tokens=sum(each.tokens for each in tests.results.values()),
        cost=sum(each.cost for each in tests.results.values()),
    )


def _main_run(history: History, id: str) -> str:
    return str(checkpoint_of(history, id))


def _retry(history: History, tests: _Tests, winner: str) -> Loser | None:
    """None if the winner passes after all. The original goes first, to show that the test itself works."""
    if winner != history.first and can_return_to_the_original(history):
        tests.run([original := _main_run(history, history.first)], 1 + RETRIES)
        if tests.has_passed(original):
            tests.run([_main_run(history, winner)], RETRIES)
            if not (error := tests.of(winner).error):
                return None
            return Loser(id=winner, error=error)
    raise CampaignFailed(f"the test of {winner} failed; run again to retry it. {tests.of(winner).error}")


def _conclusion(driver: Driver, tests: _Tests, winner: str) -> Tested:
    """`winner` has passed its own test."""
    history, result = driver.history, tests.of(winner)
    ours = Measured([result.scores])
    baselines = {name: Measured([scores]) for name, scores in result.baselines.items()}
    if history.opened.confirms_gains and winner == history.first:
        baselines[INITIAL] = ours
    elif history.opened.confirms_gains:
        ours, baselines = _over_seeds(driver, tests, winner)
    return conclude(history, winner, ours, baselines)


def _over_seeds(driver: Driver, tests: _Tests, winner: str) -> tuple[Measured, dict[str, Measured]]:
    """Test the original, and the fresh runs of both. A seed on which either fails counts for neither."""
    history = driver.history
    pair = [history.experiments[winner]]
    if original := comparable_original(history):
        tests.run([run := _main_run(history, original.id)], 1 + RETRIES)
        pair += [original] if tests.has_passed(run) else []
    tests.run([run.id for runs in compared_runs(history, pair) for run in runs], 1 + RETRIES)
    for run, result in tests.results.items():
        if result.error:
            driver.warn_once(f"{run} failed its test, and is left out: {error_summary(result.error)}")
    ours, *theirs = (
        [tests.results[run.id] for run in runs] or [tests.of(each.id)]
        for each, runs in zip(pair, compared_runs(history, pair, tests.has_passed), strict=True)
    )
    exact = [is_deterministic(history, each) for each in pair]
    baselines = {
        name: Measured([each.baselines.get(name, scores) for each in ours], is_exact=len(ours) == 1)
        for name, scores in tests.of(winner).baselines.items()
        if name != INITIAL
    }
    if theirs:
        baselines[INITIAL] = Measured([each.scores for each in theirs[0]], exact[1])
    return Measured([each.scores for each in ours], exact[0]), baselines
