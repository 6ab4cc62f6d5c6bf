"""The real command, killed and interrupted, on its own and with the Prefect and the Ray that it starts."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from functools import partial

import psutil
import pytest

from branchwork import api
from support.project import BRANCHWORK, Project
from support.waiting import wait_for

WHOLE_PIPELINE = ("--prefect", "--executor", "ray")

# Stalls inside record, with the Prefect limit held, before its second entry is written.
STALLING = """
import pathlib, time
from branchwork.cli.app import main
from branchwork.campaign.driver import Driver

def record(driver, id, result, record=Driver.record):
    if driver.history.experiments:
        pathlib.Path("stalled").write_text(id)
        time.sleep(600)
    return record(driver, id, result)

Driver.record = record
main()
"""


@pytest.fixture
def start(tmp_path):
    """Starts `branchwork run` in a process group of its own, as a terminal would."""
    started = []

    def start(url, program=BRANCHWORK, flags=(), **variables):
        command, log = (
            [*program, "run", "campaign.yaml", "--store", url, *flags],
            tmp_path / f"run-{len(started)}.log",
        )
        with log.open("w") as output:
            started.append(
                subprocess.Popen(
                    command,
                    cwd=tmp_path,
                    env=os.environ | variables,
                    stdout=output,
                    stderr=output,
                    process_group=0,
                )
            )
        started[-1].log = log
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def while_running(driver, condition):
    def check():
        assert driver.poll() is None, driver.log.read_text()
        return condition()

    return wait_for(check, 300)


def saved_progress(store, experiment=""):
    return [
        key
        for key in store.keys("campaigns/trial/experiments")
        if key.endswith(f"{experiment}/train/resume/progress")
    ]


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def end(driver, stop):
    """Stop the driver, and see every process that was below it end."""
    below = psutil.Process(driver.pid).children(recursive=True)
    assert ("ray" in driver.args) == (
        "raylet" in {process.name() for process in below if not is_gone(process)}
    )
    stop()
    driver.wait(120)
    wait_for(lambda: all(map(is_gone, below)))


@pytest.mark.parametrize(
    ("store", "flags"),
    [("folder", ()), pytest.param("s3", WHOLE_PIPELINE, marks=pytest.mark.slow)],
    ids=["local", "prefect-and-ray"],
    indirect=["store"],
)
def test_a_driver_killed_while_training_recording_and_merging_loses_nothing(
    tmp_path, store, start, flags, request
):
    if flags:
        request.getfixturevalue("prefect_api")
    start = partial(start, flags=flags)
    project = Project(tmp_path)
    (tmp_path / "hang-train").touch()
    (tmp_path / "hang-merge").touch()

    training = start(store.url, PREFECT_API_URL="")  # with a Prefect server of its own, which must end too
    while_running(training, lambda: len(saved_progress(store)) == 2)
    assert api.status("trial", store=store.url).state == "running"
    end(training, training.kill)
    assert api.status("trial", store=store.url).state == "interrupted"
    (tmp_path / "hang-train").unlink()

    recording = start(store.url, [sys.executable, "-c", STALLING])
    while_running(recording, (tmp_path / "stalled").exists)
    end(recording, recording.kill)
    early = api.ledger("trial", store=store.url).to_pylist()

    merging = start(store.url)
    while_running(merging, lambda: saved_progress(store, "e0005") and saved_progress(store, "e0006"))
    end(merging, merging.kill)
    (tmp_path / "hang-merge").unlink()
    middle, calls = api.ledger("trial", store=store.url).to_pylist(), project.calls("train")

    last = start(store.url)
    assert last.wait(300) == 0, last.log.read_text()
    rows = api.ledger("trial", store=store.url).to_pylist()
    assert sorted(row["id"] for row in rows) == [f"e000{number}" for number in range(1, 7)]
    assert (rows[:1], rows[:4]) == (early, middle)
    assert api.status("trial", store=store.url).test_looks == 1
    assert sorted(call["experiment"] for call in project.calls("train")[len(calls) :]) == ["e0005", "e0006"]
    for id in (
        "e0001",
        "e0002",
        "e0005",
        "e0006",
    ):  # each was cut short once, and none was trained a third time
        cut, resumed = (call for call in project.calls("train") if call["experiment"] == id)
        assert (cut["resumed"], resumed["resumed"], resumed["found"]) == (False, True, [])
        assert (cut["params"], cut["seed"]) == (resumed["params"], resumed["seed"])
    assert not saved_progress(store)


@pytest.mark.parametrize("flags", [(), pytest.param(WHOLE_PIPELINE, marks=pytest.mark.slow)])
def test_of_two_drivers_one_runs_and_ctrl_c_stops_it_cleanly(tmp_path, start, flags, request):
    if flags:
        request.getfixturevalue("prefect_api")
    project, url = Project(tmp_path), str(tmp_path / "store")
    (tmp_path / "hang-train").touch()
    drivers = [start(url, flags=flags), start(url, flags=flags)]
    (refused,) = wait_for(lambda: [driver for driver in drivers if driver.poll() is not None])
    (running,) = set(drivers) - {refused}
    assert refused.returncode == 2
    assert f"trial is being run by process {running.pid}" in refused.log.read_text()
    assert "is being run" in project.command("delete", "trial", "--store", url, "--yes").stderr

    while_running(running, lambda: len(project.calls()) == 2)
    end(running, lambda: os.killpg(running.pid, signal.SIGINT))
    assert running.returncode == 130
    command = " ".join(["branchwork run campaign.yaml --store", url, *flags])
    assert running.log.read_text().endswith(f"To go on: {command}\n")
    assert "Traceback" not in running.log.read_text()
    status = json.loads(project.command("status", "trial", "--store", url, "--json").stdout)
    assert (status["state"], status["in_flight"], status["failed"]) == ("interrupted", ["e0001", "e0002"], 0)
    assert Counter(call["experiment"] for call in project.calls()) == {"e0001": 1, "e0002": 1}


@pytest.mark.parametrize("flags", [(), pytest.param(WHOLE_PIPELINE, marks=pytest.mark.slow)])
def test_sigterm_to_every_process_at_once_fails_no_experiment(tmp_path, start, flags):
    project, url = Project(tmp_path), str(tmp_path / "store")
    (tmp_path / "hang-train").touch()
    driver = start(url, flags=flags)
    while_running(driver, lambda: len(project.calls()) == 2)

    def terminate_all():
        for process in (*psutil.Process(driver.pid).children(recursive=True), driver):
            with suppress(psutil.NoSuchProcess):
                process.terminate()

    end(driver, terminate_all)
    status = api.status("trial", store=url)
    assert (driver.returncode, status.state, status.in_flight) == (130, "interrupted", ("e0001", "e0002"))
    assert "Stopped, with all finished work kept" in driver.log.read_text()
    assert "Traceback" not in driver.log.read_text()
