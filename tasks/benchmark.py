"""A benchmark's rows and plots in the store, and its tables as an artifact of the run."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

from prefect.artifacts import create_markdown_artifact

from branchwork.metabbo.bench.plots import plot_convergence, plot_ecdf
from branchwork.metabbo.bench.results import BenchResults
from branchwork.metabbo.bench.summary import Summary, summarise
from branchwork.report.links import benchmark_path
from branchwork.runtime.outages import despite_outages
from branchwork.store import Store
from branchwork.store.layout import benchmark_key
from branchwork.tasks.markdown import code, links, table

_LEGEND = """\
- **{measure}** is the score: the mean over all runs, from 0 to 1. Higher is better.
- **area** is that under the score over log evaluations, so it rewards getting there sooner.
- **rank** is the mean rank over the problems. 1 is best.
- **won/lost** counts the problems on which it is better and worse than the first row,
  by rank-sum tests at 5% with Holm's correction."""


def publish_benchmark(store: Store, run: str, results: BenchResults, ui_url: str | None) -> str:
    """Returns the outcome in one line."""
    results.write_csv(rows := io.StringIO())
    store.put(benchmark_key(run), rows.getvalue().encode())
    with TemporaryDirectory() as folder:
        for ending, plot in (("ecdf.png", plot_ecdf), ("convergence.png", plot_convergence)):
            plot(results, Path(folder, ending))
            store.upload(benchmark_key(run, ending), Path(folder, ending))
    summaries = summarise(results)
    files = {"Download the rows": "csv", "Score by evaluations": "ecdf.png", "Convergence": "convergence.png"}
    parts = [
        f"# {code(results.request.suite)}, {results.request.budget:,} evaluations a run",
        links(ui_url, {text: benchmark_path(run, ending) for text, ending in files.items()}),
        _overall(summaries),
        _LEGEND.format(measure=summaries[0].measure),
        "## The score by function",
        _by_function(results, [summary.optimizer for summary in summaries]),
        f"One row a run is in {code(f'{store.url}/{benchmark_key(run)}')}.",
    ]
    despite_outages(lambda: create_markdown_artifact("\n\n".join(parts), f"benchmark-{run}"))
    return f"{summaries[0].measure}: " + ", ".join(f"{one.optimizer} {one.score:.3f}" for one in summaries)


def _overall(summaries: list[Summary]) -> str:
    rows = [
        [
            code(summary.optimizer),
            f"{summary.score:.3f}",
            "{:.3f}–{:.3f}".format(*summary.interval),
            f"{summary.area:.3f}",
            f"{summary.mean_rank:.2f}",
            "" if summary is summaries[0] else f"{summary.wins}/{summary.losses}",
        ]
        for summary in summaries
    ]
    return table(["optimizer", summaries[0].measure, "95% interval", "area", "rank", "won/lost"], rows)


def _by_function(results: BenchResults, names: list[str]) -> str:
    rows = [
        [f"f{function}", *(f"{results.on_function(name, function).scores.mean():.3f}" for name in names)]
        for function in results.request.functions
    ]
    return table(["function", *map(code, names)], rows)
