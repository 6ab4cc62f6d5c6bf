"""A campaign, as the composition of its steps. Each stage is a task, and record holds a limit of one.

split ─► ┌ select ─► ask ─► [propose] ─► train ─► evaluate ─► gate ─► record ┐ ─► final test ─► report
         └───────── `parallel` at a time; record strictly one at a time ─────┘
"""

from branchwork.campaign.driver import Driver
from branchwork.campaign.executors import Executors
from branchwork.campaign.final_test import final_test
from branchwork.campaign.loop import search
from branchwork.errors import CampaignFailed
from branchwork.tasks.report import publish_leaderboard, report
from branchwork.tasks.runner import task_runner
from branchwork.tasks.split import split


def conduct(driver: Driver, executors: Executors) -> None:
    """The body of every flow that runs a campaign."""
    try:
        with task_runner(driver.setup, executors) as tasks:
            split(driver)
            search(driver, tasks)
            final_test(driver, tasks)
    except CampaignFailed:
        publish_leaderboard(driver.history)  # it has the cause of each failure
        raise
    driver.finish()
    report(driver)
