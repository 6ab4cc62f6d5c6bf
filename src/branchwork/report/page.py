"""The report: one HTML file that loads nothing."""

from jinja2 import Environment

from branchwork.report.status import status_of
from branchwork.search.history import History
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys

_PAGE = "<!doctype html><title>{{ status.name }}</title><pre>{{ status.model_dump_json(indent=2) }}</pre>"


def render_report(store: Store, history: History) -> str:
    return Environment(autoescape=True).from_string(_PAGE).render(status=status_of(store, history))


def save_report(store: Store, history: History) -> str:
    """Write the report into the store, and return its path or URL."""
    key = CampaignKeys(history.campaign.name).report
    store.put(key, render_report(store, history).encode())
    return f"{store.url}/{key}"
