import json
import os
import shutil
import sys
from unittest.mock import Mock

import pytest

from branchwork import api
from branchwork.execution.parent_use import ParentUse
from branchwork.reads import watch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has inotify")


@pytest.fixture
def parent(tmp_path):
    (folder := tmp_path / "parents/e0001").mkdir(parents=True)
    (folder / "model").write_text("weights")
    (folder / ".hidden/.deeper").mkdir(parents=True)
    (folder / ".hidden/.deeper/state").write_text("state")
    return folder


@pytest.mark.parametrize(
    "use",
    [
        lambda parent, to: (parent / "model").read_text(),
        lambda parent, to: list(parent.iterdir()),
        lambda parent, to: shutil.copy(parent / "model", to),
        lambda parent, to: to.hardlink_to(parent / "model"),
        lambda parent, to: parent.rename(to),
        lambda parent, to: os.close(os.open(parent / "model", os.O_RDONLY | os.O_NOATIME)),
        lambda parent, to: (parent / ".hidden/.deeper/state").read_text(),
    ],
    ids=["read", "listed", "copied", "linked", "moved", "with no access time", "hidden"],
)
def test_any_use_is_seen(parent, tmp_path, use):
    watched = ParentUse(parent.parent)
    use(parent, tmp_path / "to")
    assert watched.was_read() is True


def test_a_parent_that_is_only_known_to_exist_is_not_used(parent):
    watched = ParentUse(parent.parent)
    assert (parent / "model").exists()
    assert watched.was_read() is False


def test_without_inotify_there_is_no_verdict_unless_there_is_nothing_to_read(parent, monkeypatch):
    monkeypatch.setattr(watch, "_Watcher", Mock(side_effect=OSError))
    assert ParentUse(parent.parent).was_read() is None
    shutil.rmtree(parent)
    parent.mkdir()
    assert ParentUse(parent.parent).was_read() is False


WORKLOADS = """
class Ignoring:
    stages = ("train",)

    def train(self, request):
        (request.checkpoint / "model").write_text(str(request.seed))
        return request.seed

class Saying(Ignoring):
    inherits = False

class Reading(Ignoring):
    def train(self, request):
        return super().train(request) + sum(int((p / "model").read_text()) for p in request.parents)
"""


@pytest.mark.parametrize(("kind", "children"), [("Ignoring", 1), ("Saying", 0), ("Reading", 3)])
def test_a_workload_gets_parents_only_while_it_may_use_them(tmp_path, kind, children):
    (tmp_path / f"parents_{kind}.py").write_text(WORKLOADS)
    campaign = {"name": "c", "workload": f"parents_{kind}:{kind}", "budget": {"experiments": 6}}
    (tmp_path / "c.yaml").write_text(json.dumps(campaign))
    api.run(tmp_path / "c.yaml", store=tmp_path / "store")
    assert sum(map(bool, api.ledger("c", store=tmp_path / "store")["parents"].to_pylist())) == children
