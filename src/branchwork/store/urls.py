"""From a URL to a store that can be trusted with a ledger."""

from pathlib import Path
from uuid import uuid4

from branchwork.errors import UserError
from branchwork.store.folder import FolderStore
from branchwork.store.protocol import Store


def open_store(url: str | Path) -> Store:
    """A folder, or `s3://bucket/prefix`."""
    if str(url).startswith("s3://"):
        from branchwork.store.s3 import S3Store  # boto3 is slow to load

        return S3Store(str(url))
    if "://" in str(url):
        raise UserError(f"{url} is not a store: give a folder or s3://bucket/prefix")
    if Path(url).is_file():
        raise UserError(f"{url} is a file, and a store is a folder")
    return FolderStore(Path(url))


def probe(store: Store) -> None:
    """Refuse a store that ignores conditional creates, on which two writers could fork a ledger."""
    key = f"probe-{uuid4().hex}"
    holds = store.create(key, b"first") and not store.create(key, b"second")
    store.delete(key)
    if not holds:
        raise UserError(
            f"the store {store.url} ignores conditional creates (If-None-Match); "
            "use AWS S3, a current MinIO, or a folder"
        )
