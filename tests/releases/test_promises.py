"""A program written against a release keeps working, and a release never harms what a later one stored."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from branchwork import api
from branchwork.errors import BranchworkError, UserError
from branchwork.execution.remote import naming_an_old_worker
from support import surface

HERE = Path(__file__).parent
RELEASES = {file.stem: json.loads(file.read_text()) for file in HERE.glob("*.json")}


def breaks(before, now):
    """Whether a call that fitted the arguments `before` might not fit those of `now`."""
    old, new = ({word.strip("*?"): word for word in text.split()} for text in (before, now))
    placed = [[name for name, word in words.items() if word[0] != "*"] for words in (old, new)]
    newly_required = [name for name, word in new.items() if word[-1] != "?" and old.get(name, "?")[-1] == "?"]
    return bool(old.keys() - new.keys() or placed[0] != placed[1][: len(placed[0])] or newly_required)


@pytest.mark.parametrize("release", RELEASES)
def test_every_public_name_of_a_release_takes_the_arguments_that_it_took(release):
    now = dict(surface.names())
    names = RELEASES[release]["names"].items()
    assert {
        name: (was, now.get(name)) for name, was in names if name not in now or breaks(was, now[name])
    } == {}


@pytest.mark.parametrize("release", RELEASES)
def test_every_command_of_a_release_has_the_flags_that_it_had(release):
    now = surface.flags()
    assert [
        (name, flag)
        for name, had in RELEASES[release]["flags"].items()
        for flag in had
        if flag not in now[name]
    ] == []


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    """Runs a module of eff5f14, taken from the repository's history."""
    folder = tmp_path_factory.mktemp("eff5f14")
    git = ["git", "-C", HERE.parents[1], "archive", "eff5f14", "src", "flows", "tasks"]
    if not shutil.which("git") or (archive := subprocess.run(git, capture_output=True)).returncode:
        pytest.skip("this checkout lacks the history that holds eff5f14")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    env = os.environ | {"PYTHONPATH": str(folder / "src")}
    return lambda *words: subprocess.run(
        [sys.executable, "-P", "-m", *words], env=env, capture_output=True, text=True
    )


def test_the_first_release_refuses_a_newer_campaign_by_its_version_and_harms_nothing(first_release, tmp_path):
    folder = shutil.copytree(HERE.parent / "stores/format-1", tmp_path / "release")
    store, file = folder / "store", folder / "campaign.yaml"
    api.run(file, store=store, experiments=5)
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    for command in (["status", "kept"], ["run", file, "--experiments", "9"]):
        refusal = first_release("branchwork", *command, "--store", store)
        assert refusal.returncode == 2
        assert "has format 2, and this Branchwork reads up to 1: upgrade it" in refusal.stderr
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before


def test_a_worker_of_the_first_release_is_said_to_be_old_and_no_request_is_called_damaged(
    first_release, tmp_path
):
    workload = {"kind": "script", "run": ["echo", "x=1"], "metric": "x"}
    (tmp_path / "c.yaml").write_text(
        json.dumps({"name": "c", "workload": workload, "budget": {"experiments": 1}})
    )
    api.run(tmp_path / "c.yaml", store=tmp_path / "store")
    worker = first_release(
        "branchwork.tasks.entry", tmp_path / "store", "campaigns/c/experiments/e0001/train/request.json"
    )
    with (
        pytest.raises(UserError, match="reads up to format 1, and this driver writes format 2"),
        naming_an_old_worker(),
    ):
        raise BranchworkError(worker.stdout)
