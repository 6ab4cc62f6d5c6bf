from contextlib import ExitStack

import pytest

from branchwork.store.layout import CampaignKeys
from support.serving import serving
from support.watched import MARKUP, give_files, trained


@pytest.fixture
def fill(tmp_path):
    """Gives a store the finished campaign `trial`, whose winner has a log and files full of markup."""

    def fill(store):
        winner = trained(store, experiments=4).chosen.winner
        (folder := tmp_path / "checkpoint/deep").mkdir(parents=True)
        (folder / "page #1?.html").write_text(MARKUP)
        (folder / "model.pt").write_bytes(b"\0\1")
        (tmp_path / "outside.txt").write_text("not the campaign's")
        (folder / "link").symlink_to(tmp_path / "outside.txt")
        give_files(store, winner, folder.parent)
        keys = CampaignKeys("trial").stage(winner, "train")
        store.put(keys.log, f"10%\r\x1b[32m100%\x1b[0m\r\n{MARKUP}\n".encode())
        store.put(f"{keys.artifacts}/plot.svg", MARKUP.encode())
        return winner

    return fill


@pytest.fixture
def visit(tab):
    """Serves a store and opens its list. The test fails if a page logs, throws or asks another host."""
    complaints = []

    def complain(event):
        complaints.append(str(event))

    def watch(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:")):
            complain(request)

    def visit(store, width=1100):
        url = stack.enter_context(serving(store))
        stack.callback(tab.goto, "about:blank")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(url)
        return tab

    with ExitStack() as stack:
        for event, listener in (("console", complain), ("pageerror", complain), ("request", watch)):
            tab.on(event, listener)
            stack.callback(tab.remove_listener, event, listener)
        yield visit
    assert complaints == []
