"""The test fan-out alone: `branchwork bench` as a deployment."""

from prefect import flow, get_run_logger
from prefect.runtime import flow_run
from pydantic import ValidationError

from branchwork.config.base import explain
from branchwork.config.settings import Settings
from branchwork.extras import require_extra
from branchwork.flows.runs import failing_plainly, name_this_run
from branchwork.metabbo.bench.request import BenchRequest, Mode
from branchwork.store import open_store
from branchwork.store.urls import probe


@flow(name="branchwork", persist_result=False)
@failing_plainly
def benchmark(
    optimizers: str = "de,shade",
    functions: str = "",
    instances: str = "1",
    dim: int | None = None,
    budget: int = 20_000,
    runs: int = 51,
    seed: int = 0,
    mode: Mode = "full",
    store: str = "",
    suite: str = "bbob",
    objectives: int | None = None,
) -> str:
    """Test optimizers on a suite of problems, on the pool's Ray cluster if it has one.

    Args:
        optimizers: Names as for `branchwork bench`, with commas between.
        functions: Such as 4,6-14. When empty, all of the suite's.
        instances: Such as 1-5.
        dim: Variables. When empty, the suite's usual number: 10 for bbob.
        budget: Evaluations a run.
        runs: Runs of each optimizer on each problem.
        seed: Every run's seed derives from it.
        mode: How the work is spread. The rows are the same in each.
        store: s3://bucket/prefix, for the rows and plots. When empty, the pool's.
        suite: A name as for `branchwork bench`.
        objectives: For dtlz and wfg. When empty, 3.
    """
    require_extra("metabbo")
    if mode != "serial":
        require_extra("ray")
    from branchwork.metabbo import run_bench  # slow to load, and `prefect deploy` loads this file
    from branchwork.tasks.benchmark import publish_benchmark

    lists = {
        "optimizers": optimizers,
        "suite": suite,
        "functions": functions.strip() or None,
        "instances": instances,
    }
    sizes = {"dim": dim, "objectives": objectives, "budget": budget, "runs": runs, "seed": seed, "mode": mode}
    try:
        request = BenchRequest.model_validate(lists | sizes)
    except ValidationError as error:
        raise explain(error) from None
    name_this_run(f"{optimizers} on {suite}")
    settings = Settings.load(store=store.strip() or None)
    probe(opened := open_store(settings.store))  # before the work, which would otherwise be lost
    results = run_bench(request, settings.ray_address, _log_progress)
    return publish_benchmark(opened, str(flow_run.id), results, settings.ui_url)


def _log_progress(done: int, total: int) -> None:
    if done % max(1, total // 10) == 0:
        get_run_logger().info("%d of %d jobs are done", done, total)
