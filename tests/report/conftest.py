from contextlib import ExitStack

import pytest

from branchwork.ledger.log import Ledger
from branchwork.report.page import render_report


@pytest.fixture
def show(tab, folder_store, tmp_path):
    """Opens the report as it now stands. The test fails if the page logs, throws or fetches anything."""
    file, complaints = tmp_path / "report.html", []

    def complain(event):
        complaints.append(str(event))

    def watch(request):
        if request.url != file.as_uri():
            complain(request)

    def open_report():
        file.write_bytes(render_report(folder_store, Ledger.of(folder_store, "trial").history).encode())
        tab.goto(file.as_uri())
        return tab

    tab.set_viewport_size({"width": 1100, "height": 800})
    tab.emulate_media(color_scheme="light")
    with ExitStack() as stack:
        for event, listener in (("console", complain), ("pageerror", complain), ("request", watch)):
            tab.on(event, listener)
            stack.callback(tab.remove_listener, event, listener)
        yield open_report
    assert complaints == []
