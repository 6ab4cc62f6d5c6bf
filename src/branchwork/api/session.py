"""What the Python API and the command line share. Heavy modules load only in the functions that run."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from branchwork.config.base import explain, without_numpy
from branchwork.config.campaign import Campaign, check_name
from branchwork.config.given_values import refuse_altered_values
from branchwork.config.settings import Settings
from branchwork.errors import UserError
from branchwork.ledger.events import Event
from branchwork.ledger.history import History
from branchwork.ledger.log import Ledger
from branchwork.report.status import Status, status_of
from branchwork.store import Store, open_store
from branchwork.store.layout import CampaignKeys

if TYPE_CHECKING:
    from branchwork.campaign.driver import Driver, Watcher
    from branchwork.campaign.prepare import Setup
    from branchwork.study.study import Listener

Location = str | Path


def resolve_store(url: Location | None) -> Store:
    return open_store(url or Settings.load().store)


def read_campaign(name: str, url: Location | None, *, packed: bool = False) -> tuple[Store, History]:
    store = resolve_store(url)
    return store, Ledger.of(store, name, packed=packed).history


def prepare_file(
    source: Location | Mapping[str, Any],
    store: Location | None,
    experiments: int | None,
    executor: str | None,
    learn_from: Sequence[str] | None = None,
    *,
    steps: int | None = None,
) -> "Setup":
    """`source` is a campaign file, or its content as a dict, whose paths start at the current folder.

    `experiments` and `learn_from` take the place of the file's.
    """
    from branchwork.campaign.prepare import prepare
    from branchwork.config.loading import load_campaign, locate

    settings = Settings.load(store=str(store) if store else None, executor=executor)
    if isinstance(source, Mapping):
        campaign, folder = campaign_from(source), Path.cwd()
    elif isinstance(source, str | PathLike):
        campaign, folder = load_campaign(file := locate(source)), file.parent
    else:
        raise UserError(f"a campaign is the path of a file or a dict, not {source!r:.60}")
    if learn_from:
        campaign = campaign.replace(learn_from=[check_name(name) for name in learn_from])
    campaign = campaign.with_steps(steps)
    return prepare(
        campaign if experiments is None else campaign.with_experiments(experiments), folder, settings
    )


def campaign_from(keys: Mapping[str, Any]) -> Campaign:
    """Outside of params and a class's options, tuples and paths count as the lists and text of a file."""
    refuse_altered_values(keys)
    try:
        return Campaign.model_validate(
            to_jsonable_python(without_numpy(dict(keys)), inf_nan_mode="constants")
        )
    except ValidationError as error:
        raise explain(error) from None
    except PydanticSerializationError as error:
        raise UserError(f"a campaign holds only numbers, text, lists and dicts: {error}") from None


def run_to_the_end(
    setup: "Setup", progress: Callable[[str], object] | None, *, prefect: bool = False
) -> Status:
    from branchwork.report.wording import narrate

    def listener(history: History, event: Event) -> None:
        if progress and (line := narrate(history, event)):
            progress(line)

    if progress and setup.allotment.summary:
        progress(setup.allotment.summary)
    return drive(setup, listener, say=progress, prefect=prefect)[0]


def drive(
    setup: "Setup",
    listener: "Listener",
    watcher: "Watcher | None" = None,
    *,
    say: Callable[[str], object] | None = None,
    prefect: bool = False,
) -> tuple[Status, bool]:
    """Run the campaign to its end, with Prefect where that is asked for, and write its report.

    `say` is given the line that tells how many experiments run at a time.

    Returns:
        Its status, and whether there was anything to run.
    """
    from branchwork.campaign.takeover import take_over

    with take_over(setup, listener) as driver:
        if driver:
            driver.watcher, driver.say = watcher, say
            (_as_a_flow if prefect or _needs_prefect(setup) else _without_prefect)(driver)
    history = driver.history if driver else Ledger.of(setup.store, setup.campaign.name, packed=True).history
    if setup.store.size(CampaignKeys(setup.campaign.name).report) is None:
        from branchwork.report.page import save_report

        save_report(setup.store, history)
    return status_of(setup.store, history), driver is not None


def _needs_prefect(setup: "Setup") -> bool:
    from branchwork.runtime.orchestrator import names_a_server

    return any(each.capabilities.needs_prefect for each in setup.executors.values()) or names_a_server()


def _as_a_flow(driver: "Driver") -> None:
    from branchwork.runtime.orchestrator import prefect_session

    with prefect_session(driver.setup.settings.cache.expanduser()) as wait_for_prefect:
        from branchwork.flows.local import run_here  # slow to load, so after the server's launch

        run_here(driver, wait_for_prefect)


def _without_prefect(driver: "Driver") -> None:
    from branchwork.campaign.executors import open_executors
    from branchwork.campaign.final_test import final_test
    from branchwork.campaign.loop import save_splits, search
    from branchwork.campaign.stages import thread_runner

    save_splits(driver)
    with open_executors(driver.setup, driver.live) as executors, thread_runner(executors) as runner:
        search(driver, runner)
        final_test(driver, runner)
    driver.finish()
