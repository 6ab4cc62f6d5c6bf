"""Where all state lies: a folder or S3, behind one protocol."""

from branchwork.store.opening import open_store
from branchwork.store.protocol import Store

__all__ = ["Store", "open_store"]
