"""Each folder here holds a store as a release wrote it. Add one for a new format, and never change one."""

import json
import shutil
from pathlib import Path

import pytest

from branchwork import api
from branchwork.agents.streams.storage import latest_reports
from branchwork.search.events import FORMAT
from branchwork.store import open_store
from branchwork.store.ledger import Ledger
from branchwork.store.progress import experiment_curves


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


def test_it_extends_from_its_own_checkpoints(release):
    store = release / "store"
    before = api.ledger("kept", store=store).to_pylist()
    status = api.run(release / "campaign.yaml", store=store, experiments=6)
    after = api.ledger("kept", store=store).to_pylist()
    assert (status.state, status.accepted, status.test_looks) == ("finished", 5, 2)
    assert after[:4] == before
    assert after[4]["parents"] in (["e0002"], ["e0004"])


@pytest.mark.parametrize("release", [1], indirect=True)
def test_keys_that_its_file_leaves_out_keep_the_defaults_that_it_began_with(release):
    file, store = release / "campaign.yaml", release / "store"
    file.write_text(file.read_text().replace("traces: 2, parallel: 1, merge: 0.25", "parallel: 1"))
    api.run(file, store=store, experiments=7)
    added = api.ledger("kept", store=store).to_pylist()[4:]
    assert [(row["source"], len(row["parents"])) for row in added] == [
        ("sobol", 0),
        ("sobol", 1),
        ("sobol", 2),
    ]


@pytest.mark.parametrize("release", [2], indirect=True)
def test_format_2_keeps_its_metrics_and_curves(release):
    store = open_store(release / "store")
    assert experiment_curves(store, "kept", "e0001") == {"loss": {1: 0.5, 2: 0.25}}
    assert Ledger.of(store, "kept").history.experiments["e0001"].result.metrics == {"size": 3}


def test_an_interrupted_campaign_resumes_without_training_again(release):
    store, ledger = release / "store", release / "store/campaigns/kept/ledger"
    before = api.ledger("kept", store=store).to_pylist()
    entries = sorted(ledger.iterdir())
    last_record = max(n for n, entry in enumerate(entries) if b'"kind":"recorded"' in entry.read_bytes())
    for entry in entries[last_record:]:
        entry.unlink()
    assert api.status("kept", store=store).in_flight == ("e0004",)

    status = api.run(release / "campaign.yaml", store=store)

    assert (status.state, status.winner, status.code_changes) == ("finished", "e0004", ())
    assert api.ledger("kept", store=store).to_pylist() == before  # its seconds too
