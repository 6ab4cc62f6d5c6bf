"""Record: the gate and the ledger, one writer at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from httpx import HTTPError
from prefect import get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.concurrency.asyncio import ConcurrencySlotAcquisitionError
from prefect.concurrency.sync import concurrency
from prefect.events import emit_event

from branchwork.campaign.prepare import Setup
from branchwork.execution.protocol import campaign_tag

RECORDED_EVENT = "branchwork.experiment.recorded"
_LONGEST_WAIT = 30


def reset_record_limit(setup: Setup) -> None:
    """Create the campaign's limit, and free the slot of a driver that died holding it."""
    for name in _limits(setup):
        with get_client(sync_client=True) as client:
            client.upsert_global_concurrency_limit_by_name(name, 1)
            client.update_global_concurrency_limit(name, GlobalConcurrencyLimitUpdate(active_slots=0))


@task(cache_policy=NO_CACHE)
def record(setup: Setup, write: Callable[[], list[str]]) -> list[str]:
    """Call `write` under the limit, and announce the experiments that it returns."""
    with _holding_the_limit(setup):
        recorded = write()
    for id in recorded:
        emit_event(RECORDED_EVENT, _resource(setup), payload={"experiment": id})
    return recorded


@contextmanager
def _holding_the_limit(setup: Setup) -> Iterator[None]:
    """The ledger's order does not depend on the limit, so a fault of the server holds no record back."""
    held = ExitStack()
    try:
        held.enter_context(
            concurrency(
                _limits(setup),
                strict=True,
                timeout_seconds=_LONGEST_WAIT,
                lease_duration=60,
                raise_on_lease_renewal_failure=False,
            )
        )
    except (ConcurrencySlotAcquisitionError, TimeoutError) as error:
        get_run_logger().warning("Recording without Prefect's limit. %s", error)
        with suppress(HTTPError):  # this driver holds the campaign, so a slot that is taken is left over
            reset_record_limit(setup)
    try:
        yield
    finally:
        with suppress(HTTPError):
            held.close()


def _limits(setup: Setup) -> list[str]:
    name = f"branchwork-record-{campaign_tag(setup.store.url, setup.campaign.name)}"
    return [name] if setup.settings.record_limit else []


def _resource(setup: Setup) -> dict[str, str]:
    """The labels that the trigger in prefect.yaml matches, and passes on."""
    return {
        "prefect.resource.id": f"branchwork.campaign.{setup.campaign.name}",
        "branchwork.campaign": setup.campaign.name,
        "branchwork.store": setup.store.url,
        "branchwork.async-agent": "true" if setup.campaign.async_agent else "false",
    }
