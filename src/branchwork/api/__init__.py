"""Branchwork from Python. Each function does what the command of its name does.

`store` is a folder or `s3://bucket/prefix`; by default `BRANCHWORK_STORE`, or else `.branchwork`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from branchwork.api.session import Place, drive, outcome, prepare_file, read_campaign, resolve_store
from branchwork.report.status import Status, status_of
from branchwork.search.events import Event
from branchwork.search.history import History

if TYPE_CHECKING:
    import pyarrow

__all__ = ["Status", "delete", "export", "ledger", "report", "run", "status"]


def run(
    file: Place,
    *,
    store: Place | None = None,
    experiments: int | None = None,
    executor: str | None = None,
    progress: Callable[[str], object] | None = None,
) -> Status:
    """Start, resume or extend a campaign. `progress`, such as `print`, is given a line for each event."""
    from branchwork.report.wording import narrate

    def listener(history: History, event: Event) -> None:
        if progress and (line := narrate(history, event)):
            progress(line)

    job = prepare_file(file, store, experiments, executor)
    drive(job, listener)
    return outcome(job)


def status(name: str, *, store: Place | None = None) -> Status:
    return status_of(*read_campaign(name, store, packed=True))


def ledger(name: str, *, store: Place | None = None) -> "pyarrow.Table":
    """One row for each recorded experiment, in record order, with a column `params.NAME` a parameter."""
    from branchwork.report.tables import ledger_table

    return ledger_table(read_campaign(name, store)[1])


def report(name: str, *, store: Place | None = None, out: Place | None = None) -> Path:
    """Write the HTML report, by default to `NAME.html`."""
    from branchwork.report.page import render_report

    page, file = render_report(*read_campaign(name, store)), Path(out or f"{name}.html").absolute()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(page.encode())
    return file


def export(name: str, out: Place, *, store: Place | None = None, experiment: str | None = None) -> Path:
    """Copy the winner's checkpoint and params, or another experiment's, and the tables to a new folder."""
    from branchwork.report.export import export_campaign

    return export_campaign(*read_campaign(name, store), Path(out).absolute(), experiment)


def delete(name: str, *, store: Place | None = None) -> None:
    """Remove a campaign that is not running, even a damaged one."""
    from branchwork.driving.removal import remove_campaign

    remove_campaign(resolve_store(store), name)
