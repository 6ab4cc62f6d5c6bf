"""What the Python API and the command line share. Heavy modules load only in the functions that run."""

from pathlib import Path
from typing import TYPE_CHECKING

from branchwork.config.settings import Settings
from branchwork.report.status import Status, status_of
from branchwork.search.history import History
from branchwork.search.ledger import Ledger
from branchwork.store import Store, open_store

if TYPE_CHECKING:
    from branchwork.driving.driver import Listener
    from branchwork.driving.job import Job

Place = str | Path


def resolve_store(url: Place | None) -> Store:
    return open_store(url or Settings.load().store)


def read_campaign(name: str, url: Place | None, *, packed: bool = False) -> tuple[Store, History]:
    store = resolve_store(url)
    return store, Ledger.of(store, name, packed=packed).history


def prepare_file(source: Place, store: Place | None, experiments: int | None, executor: str | None) -> "Job":
    from branchwork.config.loading import load_campaign, locate
    from branchwork.driving.job import prepare

    settings = Settings.load(store=str(store) if store else None, executor=executor)
    campaign = load_campaign(file := locate(source))
    return prepare(
        campaign if experiments is None else campaign.with_experiments(experiments), file.parent, settings
    )


def drive(job: "Job", listener: "Listener") -> bool:
    """Run the campaign to its end. False if it was there already."""
    from branchwork.driving.driver import take_over
    from branchwork.runtime.orchestrator import prefect_session

    with take_over(job, listener) as driver:
        if driver:
            with prefect_session(job.settings.cache.expanduser()) as wait_for_prefect:
                from branchwork.flows.local import run_here  # slow to load, so after the server's launch

                run_here(driver, wait_for_prefect)
        return driver is not None


def outcome(job: "Job") -> Status:
    finished = Ledger.of(job.store, job.campaign.name, packed=True)
    if job.store.get(finished.keys.report) is None:  # its driver died at the very end
        from branchwork.report.page import save_report

        save_report(job.store, finished.history)
    return status_of(job.store, finished.history)
