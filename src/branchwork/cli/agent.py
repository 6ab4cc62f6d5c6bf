"""`branchwork agent`: what a campaign's agents were told, proposed and believed."""

import json
import re
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from branchwork.cli.options import JsonOption, Name, StoreOption
from branchwork.errors import UserError

if TYPE_CHECKING:
    from branchwork.agents.streams.run import Run

Runs = dict[int, "Run"]
Reports = dict[str, dict[str, Any]]
Rows = list[dict[str, Any]]

_CELL_WIDTH = 60
_CONTEXT = ("fixed", "pending", "inherits", "outcome", "parent.score", "parent.depth")
"""Fields for rebuilding an ask, which would crowd a table."""


def agent(
    name: Name,
    run: Annotated[int | None, typer.Option(metavar="N", help="Only this run, by its number.")] = None,
    stream: Annotated[
        Literal["tell", "ask", "report"] | None, typer.Option(help="Show this stream's documents.")
    ] = None,
    behind: Annotated[
        str | None, typer.Option(metavar="ID", help="Show what was known when this experiment was proposed.")
    ] = None,
    parquet: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Export a table for each stream of each run.")
    ] = None,
    documents: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Export bluesky event-model documents, as JSON Lines.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show or export what a campaign's agents were told, proposed and believed."""
    from branchwork.cli.output import say

    if stream and behind:
        raise UserError("give either --stream or --behind")
    runs, reports = _load(name, store, run)
    if parquet:
        _export_tables(runs, parquet)
    if documents:
        lines = (json.dumps(named) + "\n" for each in runs.values() for named in each.documents())
        documents.write_text("".join(lines))
    if behind:
        _show(_known_at(runs, behind), as_json)
    elif stream:
        for number, each in runs.items():
            _show([{"run": number, "agent": each.start.agent, **row} for row in each.rows(stream)], as_json)
    elif parquet or documents:
        say(f"Wrote {' and '.join(str(path) for path in (parquet, documents) if path)}.")
    else:
        _show_overview(runs, reports, as_json)


def _load(name: str, url: str | None, only: int | None) -> tuple[Runs, Reports]:
    from branchwork.agents.streams.storage import latest_reports, load_runs
    from branchwork.api import session

    store, _ = session.read_campaign(name, url, packed=True)
    runs = dict(enumerate(load_runs(store, name), 1))
    if not runs:
        raise UserError(f"the agents of {name} have left no documents")
    if only is not None and only not in runs:
        raise UserError(f"there is no run {only}; choose from 1 to {len(runs)}")
    if only is None:
        return runs, latest_reports(store, name)
    reports = runs[only].rows("report")
    return {only: runs[only]}, {runs[only].start.agent: reports[-1]} if reports else {}


def _export_tables(runs: Runs, folder: Path) -> None:
    from pyarrow.parquet import write_table

    folder.mkdir(parents=True, exist_ok=True)
    for number, run in runs.items():
        agent = re.sub(r"\W", "_", run.start.agent)
        for stream in {entry.stream for entry in run.entries}:
            with (folder / f"{number}-{agent}-{stream}.parquet").open("wb") as file:
                write_table(run.table(stream), file)


def _known_at(runs: Runs, experiment: str) -> Rows:
    """An experiment is asked for again if a crash kept the first answer from the ledger: the last counts."""
    from branchwork.cli.output import say
    from branchwork.report.wording import experiments_text

    asks = [
        (run, i) for run in runs.values() for i, row in enumerate(run.rows("ask")) if row["id"] == experiment
    ]
    if not asks:
        raise UserError(f"no agent's stream holds an ask for {experiment!r}")
    run, ask = asks[-1]
    observations, context = run.behind(ask)
    flying = len(context.pending or ())
    say(f"{run.start.agent} knew {experiments_text(len(observations))}, with {flying} in flight.")
    return run.rows("tell")[: len(observations)]


def _show_overview(runs: Runs, reports: Reports, as_json: bool) -> None:
    from branchwork.agents.streams.models import STREAMS

    rows = [
        {
            "run": number,
            "agent": run.start.agent,
            "started": datetime.fromtimestamp(run.start.time).astimezone().isoformat(" ", "seconds"),
            **{stream: len(run.rows(stream)) for stream in STREAMS},
            "closed": run.stop and run.stop.reason,
        }
        for number, run in runs.items()
    ]
    _show(rows, as_json)
    if not as_json:
        for agent, report in reports.items():
            print()
            _show([{f"{agent} reports": field, "value": value} for field, value in report.items()], as_json)


def _show(rows: Rows, as_json: bool) -> None:
    from branchwork.cli.output import console, table

    if as_json:
        for row in rows:
            print(json.dumps(row))
    elif rows:
        columns = [
            name for name in rows[0] if any(row[name] is not None for row in rows) and name not in _CONTEXT
        ]
        console().print(table(columns, ([_brief(row[name]) for name in columns] for row in rows)))


def _brief(value: object) -> object:
    if isinstance(value, list):
        text = ", ".join(str(_brief(item)) for item in value)
        return f"[{text}]" if len(text) <= _CELL_WIDTH else f"[{text[:_CELL_WIDTH]}…]"
    return f"{value:.4g}" if isinstance(value, float) else value
