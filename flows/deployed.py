"""The flows that run campaigns on a work pool. Their docstrings are the help in the UI's forms."""

from datetime import UTC, datetime

from prefect import flow, get_run_logger
from prefect.runtime import flow_run

from branchwork.config.campaign import check_name
from branchwork.config.settings import Settings
from branchwork.driving.driver import take_over
from branchwork.driving.job import Job, prepare
from branchwork.driving.opening import Extension
from branchwork.driving.sources import for_todays_data, given_campaign, recorded_job
from branchwork.errors import UserError
from branchwork.flows.campaign import conduct
from branchwork.flows.runs import failing_plainly, name_this_run
from branchwork.report.wording import narrate
from branchwork.search.events import Event
from branchwork.search.history import History
from branchwork.search.ledger import Ledger
from branchwork.tasks.executors.routing import open_executors
from branchwork.tasks.report import publish


@flow(name="branchwork", persist_result=False)
@failing_plainly
def campaign(file: str = "", inline: str = "", experiments: int = 0, store: str = "") -> None:
    """Start a campaign, resume it, or extend it with a larger budget.

    Args:
        file: The campaign file: example:NAME, an s3:// URL, or a path that the pool mounts.
        inline: The campaign's YAML itself, in place of a file.
        experiments: The total budget. With 0, the campaign's own.
        store: s3://bucket/prefix. When empty, the pool's.
    """
    settings = Settings.load(store=store.strip() or None)
    with given_campaign(file, inline, settings.store) as (given, folder):
        name_this_run(given.name)
        _drive(prepare(given.with_experiments(experiments) if experiments else given, folder, settings))


@flow(name="branchwork", persist_result=False)
@failing_plainly
def nightly(file: str = "", inline: str = "", experiments: int = 4, store: str = "") -> None:
    """Add experiments to a campaign, once however often the run is retried. New data starts a dated campaign.

    Args:
        file: The campaign file: example:NAME, an s3:// URL, or a path that the pool mounts.
        inline: The campaign's YAML itself, in place of a file.
        experiments: How many to add.
        store: s3://bucket/prefix. When empty, the pool's.
    """
    if experiments < 1:
        raise UserError(f"experiments must be 1 or more, not {experiments}")
    settings, token = Settings.load(store=store.strip() or None), str(flow_run.id)
    with given_campaign(file, inline, settings.store) as (given, folder):
        job = for_todays_data(prepare(given, folder, settings), token, datetime.now(UTC))
        name_this_run(f"{job.campaign.name} +{experiments}")
        _drive(job, Extension(token=token, experiments=experiments))


@flow(name="branchwork", flow_run_name="{name} {experiment} again", persist_result=False)
@failing_plainly
def rerun(name: str, experiment: str, file: str = "", store: str = "") -> None:
    """Run a recorded experiment again, as a new one with the same parents, params and seed.

    Args:
        name: The campaign's name.
        experiment: An id from its leaderboard or ledger.
        file: A campaign file whose folder has the code to use. When empty, the code that it first ran on.
        store: s3://bucket/prefix. When empty, the pool's.
    """
    settings, name, experiment = Settings.load(store=store.strip() or None), name.strip(), experiment.strip()
    extension = Extension(token=str(flow_run.id), rerun=experiment)
    if file.strip():
        with given_campaign(file, "", settings.store) as (given, folder):
            _drive(prepare(given.replace(name=check_name(name)), folder, settings), extension)
    else:
        with recorded_job(name, experiment, settings) as job:
            _drive(job, extension)


def _drive(job: Job, extension: Extension | None = None) -> None:
    logger = get_run_logger()

    def listener(history: History, event: Event) -> None:
        if line := narrate(history, event):
            logger.info("%s", line)

    with take_over(job, listener, extension) as driver:
        if driver:
            with open_executors(job) as executors:
                conduct(driver, executors)
            return
    logger.info("%s is finished, and nothing was added to its budget", job.campaign.name)
    publish(job.store, Ledger.of(job.store, job.campaign.name, packed=True).history)
