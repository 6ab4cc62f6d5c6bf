"""`branchwork bench`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from branchwork.errors import MissingExtra, UserError
from branchwork.extras import require_extra

if TYPE_CHECKING:
    from branchwork.metabbo.bench.request import BenchRequest
    from branchwork.metabbo.bench.results import BenchResults
    from branchwork.metabbo.bench.summary import Summary


def bench(
    optimizers: Annotated[
        str,
        typer.Option(
            help="Such as de, shade, cmaes, bipop, nsga2, lde, pilot or module:Class, "
            "with commas between. lde=DIR takes an exported checkpoint, and lde=untrained none."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Gets one row a run.")],
    suite: Annotated[
        str,
        typer.Option(
            help="bbob, bbob-noisy, bbob-largescale, zdt, dtlz, wfg, niching, multitask, uav or module:Class."
        ),
    ] = "bbob",
    functions: Annotated[str | None, typer.Option(help="Such as 4,6-14.", show_default="all")] = None,
    instances: Annotated[str, typer.Option(help="Such as 1-5.")] = "1",
    dim: Annotated[
        int | None, typer.Option(help="Variables.", show_default="the suite's usual number; 10 for bbob")
    ] = None,
    objectives: Annotated[int | None, typer.Option(help="For dtlz and wfg.", show_default="3")] = None,
    budget: Annotated[int, typer.Option(help="Evaluations a run; in multitask, of each task.")] = 20_000,
    runs: Annotated[int, typer.Option(help="Runs of each optimizer on each problem.")] = 51,
    mode: Annotated[
        str,
        typer.Option(help="serial, batch, problem-testrun, baseline-problem or full; the rows are the same."),
    ] = "full",
    seed: Annotated[int, typer.Option(help="Every run's seed derives from it.")] = 0,
    workers: Annotated[int | None, typer.Option(help="Jobs at once.", show_default="one a CPU")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    ray_address: Annotated[str | None, typer.Option(help="A Ray cluster to run on.")] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Gets summary.json, plots and data for cocopp, in place of earlier ones."
        ),
    ] = None,
) -> None:
    """Test optimizers on a suite of problems, and print how they compare."""
    require_extra("metabbo")
    from pydantic import ValidationError

    from branchwork.config.base import first_fault
    from branchwork.config.settings import Settings
    from branchwork.metabbo.bench.folder import check_report_folder, write_report
    from branchwork.metabbo.bench.request import BenchRequest

    lists = {"optimizers": optimizers, "suite": suite, "functions": functions, "instances": instances}
    sizes = {"dim": dim, "objectives": objectives, "budget": budget, "runs": runs, "seed": seed}
    try:
        request = BenchRequest.model_validate(
            lists | sizes | {"mode": mode, "workers": workers, "device": device}
        )
    except ValidationError as error:
        (flag, *_), cause = first_fault(error)
        raise UserError(f"--{flag}: {cause}") from None
    if request.mode != "serial":
        try:
            require_extra("ray")
        except MissingExtra as error:
            raise MissingExtra(f"every --mode but serial runs on Ray: {error}") from None
    out, report = out.expanduser(), report and report.expanduser()
    _check_writable("--out", out, is_folder=False)
    if report:
        _check_writable("--report", report, is_folder=True)
        check_report_folder(report, out)

    results = _run(request, Settings.load(ray_address=ray_address).ray_address)
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", encoding="utf-8", newline="") as file:
        results.write_csv(file)

    from branchwork.metabbo.bench.summary import summarise

    summaries = summarise(results)
    _print_table(summaries)
    if report:
        write_report(results, summaries, report)


def _check_writable(flag: str, path: Path, *, is_folder: bool) -> None:
    """Raise UserError if `path` is not writable, before the benchmark starts."""
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if nearest.is_dir() != (is_folder or nearest != path):
        raise UserError(f"{flag}: {nearest} is a {'folder' if nearest.is_dir() else 'file'}")
    if not os.access(nearest, os.W_OK):
        raise UserError(f"{flag}: {nearest} is not writable")


def _run(request: "BenchRequest", ray_address: str | None) -> "BenchResults":
    from rich.progress import MofNCompleteColumn, Progress

    from branchwork.cli.output import console
    from branchwork.metabbo.bench.fanout import run_bench

    stderr = console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=stderr, transient=True, refresh_per_second=2, disable=not stderr.is_terminal
    ) as bar:
        task = bar.add_task("jobs", total=None)
        return run_bench(
            request, ray_address, lambda done, total: bar.update(task, completed=done, total=total)
        )


def _print_table(summaries: "list[Summary]") -> None:
    from branchwork.cli.output import console, table

    rows = [
        {
            "optimizer": summary.optimizer,
            summary.measure: f"{summary.score:.3f}",
            "95% interval": "{:.3f}–{:.3f}".format(*summary.interval),
            "area": f"{summary.area:.3f}",
            "rank": f"{summary.mean_rank:.2f}",
            "won/lost": "" if summary is summaries[0] else f"{summary.wins}/{summary.losses}",
            "performance": _optional(summary.performance, ".4f"),
            "gain/s": _optional(summary.learning_efficiency, ".1e"),
            "gap": _optional(summary.generalisation_gap, "+.4f"),
        }
        for summary in summaries
    ]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    console().print(table(titles, ([row[title] for title in titles] for row in rows)))


def _optional(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)
