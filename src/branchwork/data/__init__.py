"""Honest train, val and test splits of a data set, and batch plans over them."""

from branchwork.data.batches import Batch, BatchPlanner

__all__ = ["Batch", "BatchPlanner"]
