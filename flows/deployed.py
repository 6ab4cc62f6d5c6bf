"""The flows that run campaigns on a work pool. Their docstrings are the help in the UI's forms."""

from datetime import UTC, datetime

from prefect import flow, get_run_logger
from prefect.runtime import flow_run

from branchwork.campaign import loop
from branchwork.campaign.executors import open_executors
from branchwork.campaign.opening import Extension, why_finished
from branchwork.campaign.prepare import Setup, prepare
from branchwork.campaign.sources import for_todays_data, given_campaign, recorded_setup
from branchwork.campaign.takeover import take_over, take_over_to_rerun
from branchwork.config.campaign import check_name
from branchwork.config.settings import Settings
from branchwork.errors import UserError
from branchwork.flows.campaign import conduct
from branchwork.flows.runs import failing_plainly, name_this_run
from branchwork.ledger.events import Event
from branchwork.ledger.history import History
from branchwork.ledger.log import Ledger
from branchwork.report.page import save_report
from branchwork.report.wording import narrate, rerun_text
from branchwork.tasks.report import outcome, publish, publish_rerun
from branchwork.tasks.runner import log_to_run, task_runner


@flow(name="branchwork", persist_result=False)
@failing_plainly
def campaign(file: str = "", inline: str = "", experiments: int = 0, store: str = "", steps: int = 0) -> str:
    """Start a campaign, resume it, or extend it with a larger budget.

    Args:
        file: The campaign file: example:NAME, an s3:// URL, or a path that the pool mounts.
        inline: The campaign's YAML itself, in place of a file.
        experiments: The total budget. With 0, the campaign's own.
        store: s3://bucket/prefix. When empty, the pool's.
        steps: The total of the steps that curves report. With 0, the campaign's own.
    """
    settings = Settings.load(store=store.strip() or None)
    with given_campaign(file, inline, settings.store) as (given, folder):
        name_this_run(given.name)
        given = given.with_experiments(experiments) if experiments else given
        return _drive(prepare(given.with_steps(steps or None), folder, settings))


@flow(name="branchwork", persist_result=False)
@failing_plainly
def nightly(file: str = "", inline: str = "", experiments: int = 4, store: str = "", steps: int = 0) -> str:
    """Add experiments to a campaign, once however often the run is retried. New data starts a dated campaign.

    That learns from the one before it, unless the campaign has `learn_from: []`.

    Args:
        file: The campaign file: example:NAME, an s3:// URL, or a path that the pool mounts.
        inline: The campaign's YAML itself, in place of a file.
        experiments: How many to add. If the campaign has `budget.steps`, it gets their steps instead.
        store: s3://bucket/prefix. When empty, the pool's.
        steps: If not 0, how many of the steps that curves report to add, in place of experiments.
    """
    if steps < 0:
        raise UserError(f"steps must be 0 or more, not {steps}")
    if experiments < 1 and not steps:
        raise UserError(f"experiments must be 1 or more, not {experiments}")
    settings, token = Settings.load(store=store.strip() or None), str(flow_run.id)
    with given_campaign(file, inline, settings.store) as (given, folder):
        setup = for_todays_data(prepare(given, folder, settings), token, datetime.now(UTC))
        name_this_run(f"{setup.campaign.name} +{f'{steps} steps' if steps else experiments}")
        added = {"steps": steps} if steps else {"experiments": experiments}
        return _drive(setup, Extension(token=token, **added))


@flow(name="branchwork", persist_result=False)
@failing_plainly
def rerun(name: str, experiment: str, file: str = "", store: str = "") -> str:
    """Run a recorded experiment again, with the same parents, params and seed. It changes nothing else.

    Args:
        name: The campaign's name.
        experiment: An id from its leaderboard or ledger.
        file: A campaign file whose folder has the code to use. When empty, the code that it first ran on.
        store: s3://bucket/prefix. When empty, the pool's.
    """
    settings, name, experiment = Settings.load(store=store.strip() or None), name.strip(), experiment.strip()
    name_this_run(f"{name} {experiment} again")
    if file.strip():
        with given_campaign(file, "", settings.store) as (given, folder):
            return _rerun(prepare(given.replace(name=check_name(name)), folder, settings), experiment)
    with recorded_setup(name, experiment, settings) as setup:
        return _rerun(setup, experiment)


def _drive(setup: Setup, extension: Extension | None = None) -> str:
    with take_over(setup, _log_event, extension) as driver:
        if driver:
            driver.say = get_run_logger().info
            with open_executors(setup, driver.live, log_to_run, keep_code=True) as executors:
                conduct(driver, executors)
            return outcome(setup.store, driver.history)
    history = Ledger.of(setup.store, setup.campaign.name, packed=True).history
    publish(setup, history)
    return f"Nothing was run. {why_finished(setup, history)} {outcome(setup.store, history)}"


def _rerun(setup: Setup, experiment: str) -> str:
    with take_over_to_rerun(setup, _log_event, experiment, str(flow_run.id)) as (driver, id):
        with (
            open_executors(setup, driver.live, log_to_run, keep_code=True) as executors,
            task_runner(setup, executors) as tasks,
        ):
            loop.rerun(driver, tasks, id)
        if driver.history.finished:
            save_report(setup.store, driver.history)
    publish_rerun(driver.history, id, setup.settings.ui_url)
    return f"{id} {rerun_text(driver.history, id)}"


def _log_event(history: History, event: Event) -> None:
    if line := narrate(history, event):
        get_run_logger().info("%s", line)
