"""Report: the HTML file, in the store."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from branchwork.driving.driver import Driver
from branchwork.report.page import save_report


@task(cache_policy=NO_CACHE)
def report(driver: Driver) -> str:
    """Returns where it is."""
    return save_report(driver.job.store, driver.history)
