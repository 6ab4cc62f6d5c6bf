"""The ledger and the decisions made from it, without torch, Ray or Prefect."""

from branchwork.search.schedulers import Candidate, Scheduler, Standing

__all__ = ["Candidate", "Scheduler", "Standing"]
