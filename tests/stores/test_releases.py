"""Each folder here holds a store as a release wrote it. Add one for a new format, and never change one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from branchwork import api
from branchwork.agents.streams.storage import latest_reports
from branchwork.ledger.log import Ledger
from branchwork.store import open_store
from branchwork.store.layout import FORMAT
from branchwork.store.progress import experiment_curves
from support.waiting import wait_for

RELEASES = ("eff5f14", "51322ab")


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
    assert [{name: row[name] for name in before[0]} for row in after[:4]] == before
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


@pytest.mark.parametrize("release", [3], indirect=True)
def test_format_3_keeps_its_study_and_its_runs(release):
    study = api.study("lab", store=release / "store")
    assert (study.status().in_flight, study.status().given_up, study.status().failed) == (("e0004",), 1, 1)
    study.tell("e0004", 0.75)
    assert (study.ask().id, study.status().best_score) == ("e0007", 0.75)
    [repeated] = Ledger.of(open_store(release / "store"), "repeated").history.experiments.values()
    assert [run.score for run in repeated.runs] == [run.seed % 10 for run in repeated.runs]
    assert len(repeated.runs) == 2


def program_of(commit, folder):
    """The command and the variables that run `branchwork` as it was at `commit`."""
    git = ["git", "-C", Path(__file__).parents[2], "archive", commit, "src", "flows", "tasks"]
    if not shutil.which("git") or (archive := subprocess.run(git, capture_output=True)).returncode:
        pytest.skip(f"this checkout lacks the history that holds {commit}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return [sys.executable, "-P", "-m", "branchwork"], os.environ | {"PYTHONPATH": str(folder / "src")}


HALF_DONE = """
here=${2%/*}
if [ $1 = evaluate ]; then
    echo "{\\"scores\\": [$(cat $here/checkpoint/total)]}" > $here/result.json; exit
fi
total=$(cat $here/parents/*/total $here/resume/total 2> /dev/null | tail -n 1)
if [ -e hold ] && grep -q e0003 $2; then echo 100 > $here/resume/total; sleep 600; fi
echo $((total + 1)) > $here/checkpoint/total
"""


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_what_a_release_left_when_it_was_killed_goes_on_from_its_periodic_checkpoint(commit, tmp_path):
    program, variables = program_of(commit, tmp_path / "release")
    (folder := tmp_path / "campaign").mkdir()
    keys = {"name": "half", "workload": {"kind": "command", "run": ["sh", "-c", HALF_DONE, "sh"]}}
    keys |= {"search": {"traces": 1, "parallel": 1, "merge": 0}, "budget": {"experiments": 4}}
    (file := folder / "campaign.yaml").write_text(json.dumps(keys))
    (folder / "hold").touch()
    store = tmp_path / "store"
    with subprocess.Popen([*program, "run", file, "--store", store], env=variables) as driver:
        try:
            wait_for((store / "campaigns/half/experiments/e0003/train/resume/total").exists, 300)
        finally:
            driver.kill()
    (folder / "hold").unlink()
    assert (api.status("half", store=store).state, api.status("half", store=store).in_flight) == (
        "interrupted",
        ("e0003",),
    )

    assert api.run(file, store=store).winner == "e0004"

    assert api.ledger("half", store=store)["score"].to_pylist() == [1, 2, 101, 102]
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    again = [*program, "run", file, "--store", store, "--experiments", "9"]
    refusal = subprocess.run(again, env=variables, capture_output=True, text=True)
    assert (refusal.returncode, f"has format {FORMAT}" in refusal.stderr) == (2, True)
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before
