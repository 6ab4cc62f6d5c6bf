"""Deleting a campaign."""

from branchwork.store import Store
from branchwork.store.layout import CampaignKeys, check_exists
from branchwork.store.lease import hold


def remove_campaign(store: Store, name: str) -> None:
    """Splits and bundles stay, since other campaigns may share them."""
    keys = CampaignKeys(name)
    check_exists(store, name)
    with hold(store, name):
        # Results go first: a new campaign of this name would take any that were left for its own.
        store.delete(keys.experiments)
        store.delete(keys.root)
