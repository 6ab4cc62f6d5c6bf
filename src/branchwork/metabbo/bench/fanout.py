"""Running a request's jobs, in this process or on Ray."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

from branchwork.errors import BranchworkError, UserError
from branchwork.metabbo.bench.jobs import Job, plan, waves
from branchwork.metabbo.bench.request import BenchRequest
from branchwork.metabbo.bench.results import BenchResults
from branchwork.metabbo.contenders import Contender
from branchwork.metabbo.outcomes import Outcomes
from branchwork.runtime.cluster import ray_session
from branchwork.runtime.machine import available_cpus

_RETRIES = 5
_JOBS_PER_GPU = 4


def run_bench(
    request: BenchRequest,
    ray_address: str | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> BenchResults:
    """Run every optimizer on every problem: on the cluster at `ray_address`, or else on a private Ray.

    The results depend on neither mode nor workers. A job whose worker or node is lost runs again.
    """
    contenders = {name: Contender.named(name) for name in request.optimizers}
    jobs = plan(request, contenders)
    finished: dict[int, Outcomes] = {}
    on_progress(0, len(jobs))
    serial = ((position, job.execute()) for position, job in enumerate(jobs))
    with closing(serial if request.mode == "serial" else _on_ray(jobs, request, ray_address)) as results:
        for position, outcomes in results:
            finished[position] = outcomes
            on_progress(len(finished), len(jobs))
    joined = {
        name: Outcomes.join([finished[position] for position, job in enumerate(jobs) if job.name == name])
        for name in request.optimizers
    }
    provenances = {name: one.checkpoint.provenance for name, one in contenders.items() if one.checkpoint}
    return BenchResults(request, joined, provenances)


def _on_ray(
    jobs: Sequence[Job], request: BenchRequest, address: str | None
) -> Generator[tuple[int, Outcomes], None, None]:
    with ray_session(address, cpus=min(request.workers or available_cpus(), len(jobs))):
        import ray

        gpus = 1 / _JOBS_PER_GPU if request.device == "cuda" else 0
        if gpus and not ray.cluster_resources().get("GPU"):
            raise UserError("the device is cuda, but Ray finds no GPU")
        task: Any = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=_RETRIES)(_execute)
        flying: dict[Any, int] = {}
        try:
            for wave in map(deque, waves(jobs, request.mode)):
                while wave or flying:
                    room = request.workers or 2 * max(1, ray.cluster_resources().get("CPU", 0))
                    while wave and len(flying) < room:
                        position = wave.popleft()
                        flying[task.remote(jobs[position])] = position
                    (landed,), _ = ray.wait(list(flying))
                    yield flying.pop(landed), ray.get(landed)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, BranchworkError):
                raise error.cause from None
            raise
        finally:
            for stranded in flying:
                ray.cancel(stranded)


def _execute(job: Job) -> Outcomes:
    return job.execute()
