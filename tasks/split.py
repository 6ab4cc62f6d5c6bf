"""Split: put the campaign's three splits in the store."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from branchwork.campaign.driver import Driver
from branchwork.campaign.loop import save_splits


@task(cache_policy=NO_CACHE)
def split(driver: Driver) -> None:
    save_splits(driver)
