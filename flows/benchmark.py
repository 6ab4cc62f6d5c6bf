"""The test fan-out alone: `branchwork bench` as a deployment."""

import io

from prefect import flow, get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.runtime import flow_run
from pydantic import ValidationError

from branchwork.config.base import explain
from branchwork.config.settings import Settings
from branchwork.flows.runs import failing_plainly
from branchwork.metabbo.bench.request import BenchRequest, Mode
from branchwork.store import open_store
from branchwork.store.layout import benchmark_key
from branchwork.store.opening import probe


@flow(name="branchwork", flow_run_name="{optimizers} on {functions} in {dim}-D", persist_result=False)
@failing_plainly
def benchmark(
    optimizers: str = "de,shade",
    functions: str = "1-24",
    instances: str = "1",
    dim: int = 10,
    budget: int = 20_000,
    runs: int = 51,
    seed: int = 0,
    mode: Mode = "full",
    store: str = "",
) -> None:
    """Test optimizers on COCO's BBOB problems, on the pool's Ray cluster if it has one.

    Args:
        optimizers: Names as for `branchwork bench`, with commas between.
        functions: BBOB functions, such as 4,6-14.
        instances: COCO instances, such as 1-5.
        dim: From 2 to 40.
        budget: Evaluations a run.
        runs: Runs of each optimizer on each problem.
        seed: Every run's seed derives from it.
        mode: How the work is spread. The rows are the same in each.
        store: s3://bucket/prefix, for the CSV file. When empty, the pool's.
    """
    from branchwork.metabbo import run_bench, summarise  # slow to load, and `prefect deploy` loads this file

    lists = {"optimizers": optimizers, "functions": functions, "instances": instances}
    sizes = {"dim": dim, "budget": budget, "runs": runs, "seed": seed, "mode": mode}
    try:
        request = BenchRequest.model_validate(lists | sizes)
    except ValidationError as error:
        raise explain(error) from None
    settings, key = Settings.load(store=store.strip() or None), benchmark_key(str(flow_run.id))
    probe(opened := open_store(settings.store))  # before the work, which would otherwise be lost
    results = run_bench(request, settings.ray_address, _log_progress)
    results.write_csv(rows := io.StringIO())
    opened.put(key, rows.getvalue().encode())
    shown = {"optimizer", "targets_reached", "area", "mean_rank", "wins", "losses"}
    table = [summary.model_dump(include=shown) for summary in summarise(results)]
    create_table_artifact(table, "benchmark", f"One row a run is in `{opened.url}/{key}`")
    get_run_logger().info("One row a run is in %s/%s", opened.url, key)


def _log_progress(done: int, total: int) -> None:
    if done % max(1, total // 10) == 0:
        get_run_logger().info("%d of %d jobs are done", done, total)
