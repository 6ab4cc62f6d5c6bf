"""Where all state lies: a folder or S3, behind one protocol."""

from branchwork.store.protocol import Store
from branchwork.store.urls import open_store

__all__ = ["Store", "open_store"]
