"""The built package, installed outside the checkout and run without being activated."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from branchwork.runtime.environment import variables
from support.model_server import ModelServer
from support.skill import appending

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, as an index would."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def branchwork(wheel, tmp_path_factory):
    """A new environment with the wheel. It borrows this one's other packages, but not its `.pth` files."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", "--no-index", wheel], check=True)
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run(*arguments):
        env = os.environ | {"PATH": os.defpath}
        done = subprocess.run(
            [home / "bin/branchwork", *arguments], cwd=home, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_wheel_has_one_top_level_name_and_every_shipped_file(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"branchwork"}
    listing = ["git", "ls-files", "src/branchwork", "flows", "tasks", "examples"]
    tracked = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    files = [name for name in tracked if (ROOT / name).is_file()]
    assert {f"branchwork/{name.removeprefix('src/branchwork/')}" for name in files} - names == set()


def test_the_command_example_learns(branchwork):
    branchwork("run", "example:command")
    status = json.loads(branchwork("status", "command", "--json"))
    assert (status["state"], status["failed"]) == ("finished", 0)
    assert status["test_score"] > 0.9


def test_a_new_campaign_runs_as_it_is_written(branchwork):
    branchwork("new", "first")
    branchwork("run", "first/campaign.yaml")
    status = json.loads(branchwork("status", "first", "--json"))
    assert (status["state"], status["failed"]) == ("finished", 0)
    assert status["test_score"] < 0.5


def test_one_command_and_no_file_tunes_a_script(branchwork):
    script = "echo score=${0#--x=}"
    printed = branchwork("tune", "--metric", "score", "--", "sh", "-c", script, "--x=int(1,3)")
    assert re.search(r"Winner +e\d+ +x=3", printed)


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
def test_the_bin_packing_example_takes_a_better_rule(branchwork):
    replies = ["Large items first.\n```\ndef priority(size, room):\n    return size\n```", "It helped."]
    with ModelServer(replies) as server, variables(server.variables):
        branchwork("run", "example:binpacking", "--experiments", "2")
    status = json.loads(branchwork("status", "binpacking", "--json"))
    assert (status["winner"], status["failed"]) == ("e0002", 0)


def test_the_help_desk_example_takes_a_better_skill(branchwork):
    lines = (ROOT / "examples/helpdesk/tickets.jsonl").read_bytes().splitlines()
    queues = {f"Ticket: {item['ticket']}": item["queue"] for item in map(json.loads, lines)}

    def script(call):
        if call.last not in queues:
            return appending("Read it closely.")
        return queues[call.last] if "closely" in call.system else "amber"

    with ModelServer(script) as server, variables(server.variables):
        branchwork("run", "example:helpdesk", "--experiments", "2")
    assert json.loads(branchwork("status", "helpdesk", "--json"))["test_score"] == 1
