"""The one loop of a campaign, with or without Prefect.

split ─► ┌ select ─► ask ─► [propose] ─► train ─► evaluate ─► gate ─► record ┐ ─► final test ─► report
         └───────── `parallel` at a time; record strictly one at a time ─────┘
"""

from branchwork.campaign.driver import Driver
from branchwork.campaign.in_flight import InFlight
from branchwork.campaign.stages import StageRunner
from branchwork.data.names import SPLIT_NAMES
from branchwork.store.layout import Stage, split_key, split_manifest_key
from branchwork.store.results import StepResult

VALIDATION_ATTEMPTS = 3
"""For a finalist's second validation, since a single crash must not decide the winner."""


def save_splits(driver: Driver) -> None:
    """Put the campaign's splits in the store, under the hash of their content."""
    store, splits = driver.setup.store, driver.setup.splits
    if splits is None or store.get(split_manifest_key(splits.digest)):
        return
    for name in SPLIT_NAMES:
        store.put(split_key(splits.digest, name), splits.jsonl(name))
    store.put(split_manifest_key(splits.digest), splits.manifest.model_dump_json(indent=2).encode())


def search(driver: Driver, runner: StageRunner) -> None:
    """Spend the budget. Experiments that an earlier run left unfinished come first."""
    slots, running = runner.slots(driver.history.campaign), InFlight(driver, runner)
    interrupted = iter(list(driver.history.in_flight))
    driver.clock.start()
    while True:
        running.advance()
        if running.ended:
            runner.record(running.record_ended)
            driver.setup.advisor.observe(driver.history)
            driver.prune()
        elif len(running) < slots and (id := next(interrupted, None)):
            running.resume(id)
        elif len(running) < slots and (id := driver.propose()):
            running.start(id, driver.stages_of(id))
        elif running:
            running.wait_for_one()
        else:
            return


def final_test(driver: Driver, runner: StageRunner) -> None:
    """Validate the finalists again, and test the best of them once."""
    finalists = driver.finalists()
    again: dict[str, StepResult] = {}
    for _ in range(VALIDATION_ATTEMPTS):
        pending = [id for id in finalists if id not in again or again[id].error]
        again |= _run_stage(driver, runner, pending, "reval")
    winner = driver.choose({id: again[id] for id in finalists})
    if driver.history.final_test != "none" and driver.history.test is None:
        driver.conclude(winner, _run_stage(driver, runner, [winner], "test")[winner])


def rerun(driver: Driver, runner: StageRunner, id: str) -> None:
    """Run and record a rerun that is in the ledger, and nothing else."""
    running = InFlight(driver, runner)
    running.start(id, driver.stages_of(id))
    running.wait_for_one()
    runner.record(running.record_ended)


def _run_stage(driver: Driver, runner: StageRunner, ids: list[str], stage: Stage) -> dict[str, StepResult]:
    running = InFlight(driver, runner)
    results: dict[str, StepResult] = {}
    for id in ids:
        running.start(id, [stage])
    while running:
        running.wait_for_one()
        results |= running.take_ended()
    return results
