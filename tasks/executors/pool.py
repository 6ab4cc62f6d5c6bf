"""The `pool` executor: each step is a run of the step flow's deployment on a work pool."""

import threading
from logging import getLogger
from uuid import UUID

from httpx import TransportError
from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, State, StateType, WorkPoolStatus
from prefect.deployments import run_deployment
from prefect.states import Cancelling

from branchwork.config.campaign import StepResources
from branchwork.errors import BranchworkError, UserError
from branchwork.search.results import StepResult, find_result
from branchwork.steps.request import StepRequest
from branchwork.store import Store
from branchwork.tasks.executors.protocol import Cancelled, WorkerLost, campaign_tag

STEP_FLOW = "branchwork-step"
_POLL_SECONDS = 1
_SLOTS_WITH_NO_LIMIT = 4


class PoolExecutor:
    def __init__(self, pool: str, store: Store, campaign: str) -> None:
        """Cancels the steps that an earlier driver of the campaign left."""
        self._pool, self._store, self._tag = pool, store, campaign_tag(store.url, campaign)
        self._cancelled, self._submitting = threading.Event(), threading.Lock()
        self._deployment, self._slots = _find_deployment(pool)
        self._cancel_runs()

    def capacity(self, resources: StepResources) -> int:
        return self._slots

    def run(self, request: StepRequest) -> StepResult:
        with self._submitting:
            if self._cancelled.is_set():
                raise Cancelled(request.title)
            run = run_deployment(
                self._deployment,
                parameters={"store": request.store, "request": request.place.request},
                flow_run_name=request.title,
                tags=[self._tag],
                timeout=0,
            )
        assert isinstance(run, FlowRun)
        state = self._await_end(run.id, request)
        if result := find_result(self._store, request.place):
            return result
        cause = f"on the pool {self._pool}: {state.message or state.name}"
        if state.is_failed():
            raise BranchworkError(f"{request.title} could not run {cause}")
        raise WorkerLost(cause)

    def cancel(self) -> None:
        with self._submitting:
            self._cancelled.set()
        self._cancel_runs()

    def _await_end(self, run: UUID, request: StepRequest) -> State[object]:
        with get_client(sync_client=True) as client:
            while not self._cancelled.wait(_POLL_SECONDS):
                if (state := client.read_flow_run(run).state) and state.is_final():
                    return state
        raise Cancelled(request.title)

    def _cancel_runs(self) -> None:
        live = [StateType.SCHEDULED, StateType.PENDING, StateType.RUNNING]
        ours = filters.FlowRunFilter(
            deployment_id=filters.FlowRunFilterDeploymentId(any_=[self._deployment]),
            tags=filters.FlowRunFilterTags(all_=[self._tag]),
            state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=live)),
        )
        with get_client(sync_client=True) as client:
            for run in client.read_flow_runs(flow_run_filter=ours):
                client.set_flow_run_state(run.id, Cancelling(message="Its campaign's run has stopped."))


def _find_deployment(pool: str) -> tuple[UUID, int]:
    """The step flow's deployment on that pool, and how many runs its queue takes at once."""
    advice = "set PREFECT_API_URL, then run `branchwork init` and `prefect deploy --all`"
    try:
        with get_client(sync_client=True) as client:
            deployments = client.read_deployments(
                flow_filter=filters.FlowFilter(name=filters.FlowFilterName(any_=[STEP_FLOW])),
                work_pool_filter=filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[pool])),
            )
            if not deployments:
                raise UserError(f"the work pool {pool} has no deployment of {STEP_FLOW}; {advice}")
            work_pool = client.read_work_pool(pool)
            queue = client.read_work_queue_by_name(deployments[0].work_queue_name or "default", pool)
    except TransportError:
        raise UserError(f"the work pool {pool} needs a Prefect server that is running; {advice}") from None
    if work_pool.status != WorkPoolStatus.READY:
        getLogger(__name__).warning("the work pool %s has no worker, so its steps will wait for one", pool)
    return deployments[0].id, queue.concurrency_limit or work_pool.concurrency_limit or _SLOTS_WITH_NO_LIMIT
