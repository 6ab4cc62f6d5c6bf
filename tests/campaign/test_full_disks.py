"""Campaigns on a real, small file system, which is filled and then freed."""

import json
import logging
import subprocess
import tempfile
from contextlib import contextmanager

import pytest
from botocore.config import Config
from botocore.stub import Stubber

from branchwork import api
from branchwork.errors import DiskFull
from branchwork.runtime.environment import variables
from branchwork.store import open_store, s3
from support.keeping import Trial
from support.minio import Minio

BUDGET = ["e0001", "e0002", "e0003", "e0004"]


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("mounting a small file system needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def fill(disk):
    subprocess.run(f"cat /dev/zero > {disk}/filler", shell=True, capture_output=True)


@contextmanager
def on_waiting(action):
    """Calls `action` when the run warns that it waits for room, and yields the warnings."""
    handler, warnings = logging.Handler(), []
    handler.emit = lambda record: (warnings.append(record.getMessage()), action())
    handler.addFilter(lambda record: "Waiting for room" in record.getMessage())
    logging.getLogger("branchwork").addHandler(handler)
    try:
        yield warnings
    finally:
        logging.getLogger("branchwork").removeHandler(handler)


def assert_exactly_the_budget(trial):
    history = trial.history
    assert history.finished
    assert [id for id, each in history.experiments.items() if each.merit is not None] == BUDGET
    assert trial.trained == BUDGET


def test_finished_training_waits_for_room_in_the_store(disk, project):
    trial = Trial(project, disk / "store")
    (project / "fill-e0002").write_text(str(disk / "filler"))
    with on_waiting((disk / "filler").unlink) as warnings:
        trial.run()
    assert f"the disk of the store {disk}/store is full" in warnings[0]
    assert_exactly_the_budget(trial)


def test_training_that_waited_when_the_run_ended_is_saved_by_the_next_run(
    disk, project, tmp_path, monkeypatch
):
    monkeypatch.setattr("branchwork.store.lease.SILENCE_SECONDS", 0)  # there is no room to release the lease

    def stop():
        raise KeyboardInterrupt

    trial = Trial(project, disk / "store")
    (project / "fill-e0002").write_text(str(disk / "filler"))
    with on_waiting(stop), pytest.raises(KeyboardInterrupt):
        trial.run()
    with pytest.raises(DiskFull, match="the disk of the store"):
        trial.run()
    (disk / "filler").unlink()
    trial.run()
    assert_exactly_the_budget(trial)
    assert not list(tmp_path.glob("tmp/branchwork-step-*"))


def test_the_ledger_waits_for_room(disk, project):
    class Filling(list):
        def append(self, line):
            if line.startswith("e0002") and "score" in line:
                fill(disk)

    trial = Trial(project, disk / "store")
    trial.said = Filling()
    with on_waiting((disk / "filler").unlink) as warnings:
        trial.run()
    assert warnings
    assert_exactly_the_budget(trial)


def test_a_full_temporary_folder_stops_the_run_and_fails_nothing(disk, project, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(disk))
    trial = Trial(project, tmp_path / "store")
    (project / "fill-e0003").write_text(str(disk / "filler"))
    for _ in ("while a step runs", "before one starts"):
        with pytest.raises(DiskFull, match=f"the temporary folder {disk} is full"):
            trial.run()
    (disk / "filler").unlink()
    trial.run()
    assert_exactly_the_budget(trial)


def writing(project, store, target):
    """A campaign whose first setting writes to `target` until that fails."""
    (project / "step.sh").write_text(
        f"""
        cd "$(dirname "$2")"
        if [ $1 = evaluate ]; then echo '{{"score": 1}}' > result.json; exit; fi
        if grep -q greedy request.json; then cat /dev/zero > {target}; fi
        """
    )
    campaign = {
        "name": "trial",
        "workload": {"kind": "command", "run": ["sh", "step.sh"]},
        "space": {"size": {"choices": ["greedy", "modest"]}},
        "start": [{"size": "greedy"}, {"size": "modest"}],
        "search": {"parallel": 1},
        "budget": {"experiments": 2},
    }
    (project / "campaign.yaml").write_text(json.dumps(campaign))
    return api.run(project / "campaign.yaml", store=store)


@pytest.mark.parametrize("folder", ["checkpoint", "artifacts"])
def test_a_setting_that_fills_the_disk_by_itself_fails_and_the_campaign_goes_on(
    disk, project, monkeypatch, folder
):
    monkeypatch.setattr(tempfile, "tempdir", str(disk))
    assert writing(project, disk / "store", f"{folder}/weights").winner == "e0002"
    assert (
        "it filled the disk of the temporary folder"
        in api.ledger("trial", store=disk / "store")["error"][0].as_py()
    )


def test_another_disk_that_stays_full_costs_no_budget(disk, project, tmp_path, monkeypatch):
    monkeypatch.setenv("OUTPUT_DIR", str(disk))
    fill(disk)
    with pytest.raises(DiskFull, match=f"the disk of {disk} is full"):
        writing(project, tmp_path / "store", "$OUTPUT_DIR/weights")
    assert api.status("trial", store=tmp_path / "store").recorded == 0


def test_prune_and_delete_work_on_a_full_disk(disk, project):
    Trial(project, disk / "store", experiments=7, changing=20_000).run()
    fill(disk)
    assert api.prune("trial", store=disk / "store").bytes >= 40_000
    fill(disk)
    api.delete("trial", store=disk / "store")
    assert open_store(disk / "store").keys("campaigns") == []


def test_a_download_to_a_full_disk_does_not_blame_the_store(disk, store):
    store.put("key", b"value")
    fill(disk)
    with pytest.raises(OSError, match="No space left"):
        store.download("key", disk / "copy")


@pytest.mark.slow
def test_a_full_s3_server_is_called_full(disk, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "_CONFIG", s3._CONFIG.merge(Config(retries={"max_attempts": 0})))
    subprocess.run(["mount", "-o", "remount,size=16m", disk], check=True)
    (tmp_path / "large").write_bytes(bytes(20_000_000))
    with Minio(disk) as server, variables(server.variables):
        store = open_store(f"s3://{server.bucket}")
        with pytest.raises(DiskFull, match="the store s3://branchwork is full"):
            store.upload("large", tmp_path / "large")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("XMinioStorageFull", "Storage backend has reached its minimum free drive threshold."),
        ("InternalError", "cause(write part.1: no space left on device)"),
        ("IncompleteBody", "You did not provide the number of bytes specified"),
    ],
)
def test_each_answer_of_a_full_minio_is_called_full(code, message, tmp_path):
    """Which one the real server gives depends on the write at which its disk fills."""
    (tmp_path / "file").write_bytes(b"value")
    store = open_store("s3://branchwork")
    with Stubber(store._client) as server:
        for write in (lambda: store.put("key", b"value"), lambda: store.upload("key", tmp_path / "file")):
            server.add_client_error("put_object", code, message)
            with pytest.raises(DiskFull, match=f"the store s3://branchwork is full.*{code}"):
                write()
