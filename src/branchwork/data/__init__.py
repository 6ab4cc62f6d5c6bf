"""Honest train, val and test splits of a data set, and batch plans over them."""

from branchwork.data.batches import Batch, BatchPlanner
from branchwork.data.loading import read_split_dir, split_dataset
from branchwork.data.splits import Splits

__all__ = ["Batch", "BatchPlanner", "Splits", "read_split_dir", "split_dataset"]
