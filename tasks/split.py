"""Split: put the campaign's three splits in the store, under the hash of their content."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from branchwork.data.names import SPLIT_NAMES
from branchwork.driving.driver import Driver
from branchwork.store.layout import split_key, split_manifest_key


@task(cache_policy=NO_CACHE)
def split(driver: Driver) -> None:
    store, splits = driver.job.store, driver.job.splits
    if splits is None or store.get(split_manifest_key(splits.digest)):
        return
    for name in SPLIT_NAMES:
        store.put(split_key(splits.digest, name), splits.jsonl(name))
    store.put(split_manifest_key(splits.digest), splits.manifest.model_dump_json(indent=2).encode())
