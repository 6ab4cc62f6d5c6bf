import json
import shutil

import pytest

from branchwork import api
from branchwork.execution import parent_use
from branchwork.execution.parent_use import ParentUse


@pytest.fixture
def parent(tmp_path):
    (folder := tmp_path / "parents/e0001").mkdir(parents=True)
    (folder / "model").write_text("weights")
    return folder


@pytest.mark.parametrize(
    "use",
    [
        lambda parent, to: (parent / "model").read_text(),
        lambda parent, to: list(parent.iterdir()),
        lambda parent, to: shutil.copy(parent / "model", to),
        lambda parent, to: to.hardlink_to(parent / "model"),
        lambda parent, to: parent.rename(to),
    ],
    ids=["read", "listed", "copied", "linked", "moved"],
)
def test_no_use_is_taken_for_none(parent, tmp_path, use):
    watched = ParentUse(parent.parent)
    use(parent, tmp_path / "to")
    assert watched.was_read() is not False


def test_a_file_system_that_records_no_reads_gives_no_verdict_unless_there_is_nothing_to_read(
    parent, monkeypatch
):
    monkeypatch.setattr(parent_use, "_records_every_read", lambda folder: False)
    assert ParentUse(parent.parent).was_read() is None
    (parent / "model").unlink()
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
    if not parent_use._records_every_read(tmp_path):
        pytest.skip("this file system does not record every read")
    (tmp_path / f"parents_{kind}.py").write_text(WORKLOADS)
    campaign = {"name": "c", "workload": f"parents_{kind}:{kind}", "budget": {"experiments": 6}}
    (tmp_path / "c.yaml").write_text(json.dumps(campaign))
    api.run(tmp_path / "c.yaml", store=tmp_path / "store")
    assert sum(map(bool, api.ledger("c", store=tmp_path / "store")["parents"].to_pylist())) == children
