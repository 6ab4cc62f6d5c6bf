"""The asynchronous agent: a record's event starts it, and it leaves a proposal in the campaign's inbox."""

from prefect import flow, get_run_logger

from branchwork.ledger.log import Ledger
from branchwork.store import open_store
from branchwork.study.advice.async_agent import respond


@flow(name="branchwork-agent", flow_run_name="{name}", persist_result=False)
def agent(name: str, store: str) -> None:
    """Tell a campaign's `async_agent` what has been recorded, and ask it for one experiment.

    Args:
        name: The campaign's name.
        store: A folder or s3://bucket/prefix.
    """
    ledger = Ledger.of(open_store(store), name, packed=True)
    if advice := respond(ledger.store, ledger.history):
        get_run_logger().info("%s proposes %s", advice.source, advice.params)
    else:
        get_run_logger().info("There is nothing new to answer.")
