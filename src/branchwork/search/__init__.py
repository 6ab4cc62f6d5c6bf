"""The ledger and the decisions made from it, without torch, Ray or Prefect."""

from branchwork.search.schedulers import Scheduler, Standing

__all__ = ["Scheduler", "Standing"]
