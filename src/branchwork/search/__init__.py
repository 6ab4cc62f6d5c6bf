"""What runs next and what stops early, as pure functions of the ledger. `Strategy` is the interface."""

from branchwork.search.schedulers import Candidate, Scheduler, Standing
from branchwork.search.strategy import Child, Decision, Merge, Repeat, Root, SearchView, Strategy

__all__ = [
    "Candidate",
    "Child",
    "Decision",
    "Merge",
    "Repeat",
    "Root",
    "Scheduler",
    "SearchView",
    "Standing",
    "Strategy",
]
