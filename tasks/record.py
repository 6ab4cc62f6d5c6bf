"""Record: the gate and the ledger, one writer at a time."""

from collections.abc import Callable

from prefect import get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.concurrency.asyncio import ConcurrencySlotAcquisitionError
from prefect.concurrency.sync import concurrency
from prefect.events import emit_event

from branchwork.driving.driver import Driver
from branchwork.driving.job import Job
from branchwork.errors import BranchworkError
from branchwork.search.results import StepResult
from branchwork.tasks.executors.protocol import campaign_tag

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
    limits = _limits(driver.job)
    try:
        with concurrency(limits, strict=True, lease_duration=60, raise_on_lease_renewal_failure=False):
            recorded = [id for id, result in ended().items() if driver.record(id, result)]
    except ConcurrencySlotAcquisitionError as error:
        raise BranchworkError(f"Prefect refused the record limit; run again to resume. {error}") from error
    driver.job.advisor.observe(driver.history)
    for id in recorded:
        emit_event(RECORDED_EVENT, _resource(driver.job), payload={"experiment": id})


def _limits(job: Job) -> list[str]:
    name = f"branchwork-record-{campaign_tag(job.store.url, job.campaign.name)}"
    return [name] if job.settings.record_limit else []


def _resource(job: Job) -> dict[str, str]:
    """The labels that the trigger in prefect.yaml matches, and passes on."""
    return {
        "prefect.resource.id": f"branchwork.campaign.{job.campaign.name}",
        "branchwork.campaign": job.campaign.name,
        "branchwork.store": job.store.url,
        "branchwork.async-agent": "true" if job.campaign.async_agent else "false",
    }
