"""Deleting a campaign."""

from branchwork.errors import DiskFull
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys, check_exists
from branchwork.store.lease import AlreadyRunning, current_driver, hold


def remove_campaign(store: Store, name: str) -> None:
    """Splits and bundles stay, since other campaigns may share them."""
    keys = CampaignKeys(name)
    check_exists(store, name)
    try:
        _remove(store, keys)
    except DiskFull:  # no room for the lease
        if holder := current_driver(store, name):
            raise AlreadyRunning(f"the campaign {name} is being run by {holder}") from None
        for part in (keys.experiments, keys.root):
            store.delete(part)


def _remove(store: Store, keys: CampaignKeys) -> None:
    with hold(store, keys.name):
        # Results go first: a new campaign of this name would take any that were left for its own.
        store.delete(keys.experiments)
        store.delete(keys.root)
