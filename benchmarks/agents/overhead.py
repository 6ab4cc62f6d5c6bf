"""What the advisor adds to each experiment as a campaign grows, beside one write to the same store.

python benchmarks/agents/overhead.py
"""

import statistics
import time
from datetime import UTC, datetime
from tempfile import TemporaryDirectory

from branchwork.config.campaign import Campaign
from branchwork.ledger.events import Entry, Opened, Recorded
from branchwork.ledger.history import History
from branchwork.ledger.stored_campaign import StoredCampaign
from branchwork.search.planning import Slot
from branchwork.search.repeats import next_id
from branchwork.store import open_store
from branchwork.store.layout import FORMAT
from branchwork.study.advice.advisor import Advisor

SIZES, WINDOW, IN_FLIGHT = (1000, 10_000), 200, 4
MIXED = {
    "lr": {"low": 1e-5, "high": 1.0, "log": True},
    "layers": {"low": 1, "high": 8, "type": "int"},
    "optimizer": {"choices": ["adam", "sgd"]},
    "momentum": {"low": 0, "high": 0.99, "step": 0.01, "when": {"optimizer": "sgd"}},
}
FINITE = {name: {"low": 1, "high": 100, "type": "int"} for name in "ab"}
CASES = [("sobol", MIXED), ("sequential", FINITE)]


def milliseconds(work, *args):
    """Of CPU."""
    start = time.process_time()
    return work(*args), 1000 * (time.process_time() - start)


def costs(agent, space, store):
    """For each experiment: advise and observe together, and one plain write."""
    budget = {"experiments": SIZES[-1]}
    campaign = Campaign(name=agent, workload="command", space=space, agent=agent, budget=budget)
    history, advisor = History(), Advisor(campaign, store, None)

    def enter(event):
        history.apply(Entry(format=FORMAT, number=0, time=datetime.now(UTC), clock=0, driver=1, event=event))

    def advise(slot):
        advice = advisor.question(history, slot)()
        advisor.save_streams()
        return advice

    enter(Opened(campaign=StoredCampaign.of(campaign)))
    for number in range(SIZES[-1]):
        slot = Slot(id=next_id(history), trace=0, parents=(), seed=0, phase="grow", fixed={})
        advice, advising = milliseconds(advise, slot)
        enter(advice.slot.filled(advice.params, source=advice.source))
        if len(history.in_flight) == IN_FLIGHT:
            enter(Recorded(id=next(iter(history.in_flight)), status="accepted", score=number))
        _, observing = milliseconds(advisor.observe, history)
        measured = any(size - WINDOW <= number < size for size in SIZES)
        yield advising + observing, measured and milliseconds(store.put, f"plain/{slot.id}", bytes(1000))[1]


def main():
    for agent, space in CASES:
        with TemporaryDirectory() as folder:
            found = list(costs(agent, space, open_store(folder)))
        for size in SIZES:
            advisor, write = map(statistics.median, zip(*found[size - WINDOW : size], strict=True))
            print(f"{agent} at {size}: {advisor:.2f} ms, {advisor / write:.1f} times a write")


if __name__ == "__main__":
    main()
