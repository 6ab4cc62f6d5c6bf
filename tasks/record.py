"""Record: the gate and the ledger, one writer at a time."""

import hashlib
from collections.abc import Callable

from prefect import get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.concurrency.sync import concurrency
from prefect.events import emit_event

from branchwork.driving.driver import Driver
from branchwork.driving.job import Job
from branchwork.search.results import StepResult

RECORDED_EVENT = "branchwork.experiment.recorded"


def reset_record_limit(job: Job) -> None:
    """Create the campaign's limit, and free the slot of a driver that died holding it."""
    for name in _limits(job):
        with get_client(sync_client=True) as client:
            client.upsert_global_concurrency_limit_by_name(name, 1)
            client.update_global_concurrency_limit(name, GlobalConcurrencyLimitUpdate(active_slots=0))


@task(cache_policy=NO_CACHE)
def record(driver: Driver, ended: Callable[[], dict[str, StepResult]]) -> None:
    """Taking the limit is slow, so all that has ended by then is recorded in one hold."""
    with concurrency(
        _limits(driver.job), strict=True, lease_duration=60, raise_on_lease_renewal_failure=False
    ):
        recorded = [id for id, result in ended().items() if driver.record(id, result)]
    driver.job.advisor.observe(driver.history)
    name = driver.job.campaign.name
    resource = {
        "prefect.resource.id": f"branchwork.campaign.{name}",
        "branchwork.campaign": name,
        "branchwork.store": driver.job.store.url,
        "branchwork.async-agent": "true" if driver.job.campaign.async_agent else "false",
    }
    for id in recorded:
        emit_event(RECORDED_EVENT, resource, payload={"experiment": id})


def _limits(job: Job) -> list[str]:
    """Two stores may hold campaigns of one name."""
    store = hashlib.sha256(job.store.url.encode()).hexdigest()[:8]
    return [f"branchwork-record-{job.campaign.name}-{store}"] if job.settings.record_limit else []
