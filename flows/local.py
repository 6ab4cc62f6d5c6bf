"""The flow of `branchwork run`."""

from collections.abc import Callable

from prefect import flow

from branchwork.campaign.driver import Driver
from branchwork.campaign.executors import open_executors
from branchwork.flows.campaign import conduct
from branchwork.tasks.runner import log_to_run


def run_here(driver: Driver, wait_for_prefect: Callable[[], None]) -> None:
    """Ray starts while Prefect's server does."""

    @flow(name="branchwork-run", flow_run_name="{campaign}", persist_result=False)
    def run(campaign: str) -> None:
        conduct(driver, executors)

    with open_executors(driver.setup, driver.live, log_to_run) as executors:
        wait_for_prefect()
        run(driver.setup.campaign.name)
