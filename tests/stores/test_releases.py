"""Each folder here holds a store as a release wrote it. Add one for a new format, and never change one."""

import json
import shutil
from pathlib import Path

import pytest

from branchwork import api
from branchwork.agents.streams import latest_reports
from branchwork.search.events import FORMAT
from branchwork.store import open_store


@pytest.fixture(params=range(1, FORMAT + 1))
def release(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(f"format-{request.param}"), tmp_path / "release")


def test_it_opens_whole(release):
    store = release / "store"
    status = api.status("kept", store=store).model_dump(mode="json")
    assert status.items() >= json.loads((release / "status.json").read_text()).items()
    rows = api.ledger("kept", store=store).to_pylist()
    assert [row["status"] for row in rows] == ["accepted", "accepted", "failed", "accepted"]
    assert rows[2]["error"].endswith("the third fails")
    total = (api.export("kept", release / "out", store=store) / "checkpoint/total").read_text()
    assert float(total) == pytest.approx(sum(rows[n]["params.x"] for n in (0, 1, 3)))
    assert latest_reports(open_store(store), "kept")["sobol"]["known"] == 4
    assert "e0004" in api.report("kept", store=store, out=release / "report.html").read_text()


@pytest.mark.usefixtures("ray_cluster", "prefect_api")
def test_it_extends_from_its_own_checkpoints(release):
    store = release / "store"
    before = api.ledger("kept", store=store).to_pylist()
    status = api.run(release / "campaign.yaml", store=store, experiments=6)
    after = api.ledger("kept", store=store).to_pylist()
    assert (status.state, status.accepted, status.test_looks) == ("finished", 5, 2)
    assert after[:4] == before
    assert after[4]["parents"] in (["e0002"], ["e0004"])
