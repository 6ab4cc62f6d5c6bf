"""A writer for another process, which holds no Prefect limit."""

from branchwork.search.events import Recorded
from branchwork.store import open_store
from branchwork.store.ledger import Ledger


def record_everything(url, start):
    """Returns the ids that it wrote, and the order in which it saw all of them recorded."""
    ledger, mine = Ledger.of(open_store(url), "trial"), []

    def record_the_oldest(history):
        return next((Recorded(id=id, status="failed", error="raced") for id in history.in_flight), None)

    start.wait()
    while entry := ledger.append(record_the_oldest, driver=1, clock=0):
        mine.append(entry.event.id)
    return mine, list(ledger.history.experiments)
