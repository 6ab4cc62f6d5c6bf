"""A worker away from its driver pauses a stage, and another goes on with it, through the store alone."""

import os
import sys

import pytest

from branchwork.config.campaign import StageResources, WorkloadSpec
from branchwork.execution.launch import ProcessLauncher
from branchwork.execution.request import StageRequest
from branchwork.execution.worker import perform
from branchwork.store import open_store
from branchwork.store.layout import CampaignKeys
from branchwork.store.progress import load_curves

COMMAND = """
import json, os, sys, time
from pathlib import Path
request = json.loads(Path(sys.argv[-1]).read_text())
state, is_first = Path(request["resume"], "epoch"), request["experiment"] == "e0001"
for epoch in range(int(state.read_text()) + 1 if state.exists() else 1, 3 if is_first else 5):
    state.write_text(str(epoch))
    Path(request["artifacts"], str(epoch)).touch()
    with open(request["progress"], "a") as progress:
        step = {"step": epoch} if request["params"]["has_steps"] else {}
        print(json.dumps({"acc": epoch} | step), file=progress)
time.sleep(3600 * is_first)
"""


@pytest.mark.slow
@pytest.mark.parametrize("has_steps", [True, False])
def test_the_last_stored_save_is_kept_unless_the_points_have_no_steps(tmp_path, monkeypatch, has_steps):
    store, (first, second) = open_store(tmp_path / "store"), ("e0001", "e0002")
    place = CampaignKeys("c").stage(first, "train")
    get = type(store).get

    def stopping_after_the_save(self, key):
        if key == place.stop:
            return b"" if get(self, f"{place.resume}/epoch") == b"2" else None
        return get(self, key)

    def run(experiment, resumes=None):
        command = (sys.executable, "-c", COMMAND)
        request = StageRequest(
            store=store.url,
            campaign="c",
            experiment=experiment,
            stage="train",
            workload=WorkloadSpec.model_validate({"kind": "command", "run": [*command]}),
            command=command,
            params={"has_steps": has_steps},
            seed=1,
            root_seed=1,
            splits=None,
            resources=StageResources(),
            stoppable=True,
            pausable=True,
            resumes=resumes,
        )
        sent = StageRequest.model_validate_json(request.model_dump_json())
        return perform(sent, ProcessLauncher(tmp_path, os.environ))

    monkeypatch.setattr(type(store), "get", stopping_after_the_save)
    stopped, continued = run(first), run(second, resumes=first)

    assert (stopped.stopped, stopped.paused) == (True, has_steps)
    assert continued.first_steps == ({"acc": 3} if has_steps else None)
    own = CampaignKeys("c").stage(second, "train")
    assert load_curves(store, own) == {"acc": {1: 1, 2: 2, 3: 3, 4: 4}}
    assert len(store.keys(own.artifacts)) == 4
