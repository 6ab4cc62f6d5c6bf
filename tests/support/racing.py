"""A writer for another process, which holds no Prefect limit."""

from branchwork.ledger.events import Recorded
from branchwork.ledger.log import Ledger
from branchwork.store import open_store


def record_everything(url, start):
    """Returns the ids that it wrote, and the order in which it saw all of them recorded."""
    ledger, mine = Ledger.of(open_store(url), "trial"), []

    def record_the_oldest(history):
        return next((Recorded(id=id, status="failed", error="raced") for id in history.in_flight), None)

    start.wait()
    while entry := ledger.append(record_the_oldest, driver=1, clock=0):
        mine.append(entry.event.id)
    return mine, list(ledger.history.experiments)
