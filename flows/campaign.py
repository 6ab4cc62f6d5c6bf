"""A campaign, as the composition of its steps.

split ─► ┌ propose ─► train ─► evaluate (val) ─► record ┐ ─► evaluate (val, test) ─► report
         └── `parallel` at a time; merges come last ────┘
"""

from branchwork.driving.driver import Driver
from branchwork.tasks.evaluate import evaluate
from branchwork.tasks.executors.routing import Executors
from branchwork.tasks.flight import Flight
from branchwork.tasks.record import record, reset_record_limit
from branchwork.tasks.report import report
from branchwork.tasks.split import split
from branchwork.tasks.train import train


def conduct(driver: Driver, executors: Executors) -> None:
    """The body of every flow that runs a campaign."""
    try:
        split(driver)
        search(driver, executors)
        final_test(driver, executors)
    finally:
        executors.cancel()  # Prefect waits for running tasks before it lets a flow end
    driver.finish()
    report(driver)


def search(driver: Driver, executors: Executors) -> None:
    slots, flight = executors.slots(driver.history.campaign), Flight()
    interrupted = iter(list(driver.history.in_flight))
    reset_record_limit(driver.job)
    driver.start_clock()
    while True:
        if len(flight) < slots and (id := next(interrupted, None) or driver.propose()):
            trained = train.submit(executors, driver.request(id, "train"))
            scored = evaluate.submit(executors, driver.request(id, "val"), trained, return_state=False)
            flight.add(id, trained, scored)
        elif flight:
            flight.wait()
            record(driver, flight.take_ended)
        else:
            return


def final_test(driver: Driver, executors: Executors) -> None:
    """The best of many noisy scores is biased upward, so the finalists are validated again."""
    again = {id: evaluate.submit(executors, driver.final_request(id, "reval")) for id in driver.finalists()}
    winner = driver.choose({id: future.result() for id, future in again.items()})
    if driver.history.test is None:
        driver.conclude(winner, evaluate(executors, driver.final_request(winner, "test")))
