"""What the advisor adds to each experiment as a campaign grows, beside one write to the same store.

python benchmarks/agents/overhead.py
"""

import statistics
import time
from datetime import UTC, datetime
from tempfile import TemporaryDirectory

from problems import PROBLEMS

from branchwork.agents.advisor import Advisor
from branchwork.config.campaign import Campaign
from branchwork.search.events import Entry, Opened, Recorded
from branchwork.search.history import History
from branchwork.search.planning import next_slot
from branchwork.search.schedulers import RoundRobin
from branchwork.store import open_store

SIZES, WINDOW, IN_FLIGHT = (200, 2000), 100, 4


def milliseconds(work, *args):
    start = time.perf_counter()
    return work(*args), 1000 * (time.perf_counter() - start)


def costs(agent, store):
    """For each experiment: advise and observe together, and one plain write."""
    budget = {"experiments": SIZES[-1]}
    space, search = PROBLEMS["mixed"].space, {"merge": 0}
    campaign = Campaign(
        name=agent, workload="command", space=space, agent=agent, search=search, budget=budget
    )
    history, advisor = History(), Advisor(campaign, store, None)

    def enter(event):
        history.apply(Entry(number=0, time=datetime.now(UTC), clock=0, driver=1, event=event))

    enter(Opened(campaign=campaign))
    while slot := next_slot(history, RoundRobin(), 0):
        advice, advising = milliseconds(advisor.advise, history, slot)
        enter(slot.filled(advice.params, source=advice.source))
        if len(history.in_flight) == IN_FLIGHT:
            enter(
                Recorded(id=next(iter(history.in_flight)), status="accepted", score=len(history.experiments))
            )
        _, observing = milliseconds(advisor.observe, history)
        yield advising + observing, milliseconds(store.put, f"plain/{slot.id}", bytes(1000))[1]


def main():
    for agent in ("random", "sobol"):
        with TemporaryDirectory() as folder:
            found = list(costs(agent, open_store(folder)))
        for size in SIZES:
            advisor, write = map(statistics.median, zip(*found[size - WINDOW : size], strict=True))
            print(f"{agent} at {size}: {advisor:.2f} ms, {advisor / write:.1f} times a write")


if __name__ == "__main__":
    main()
