"""The built package, installed outside the checkout and run without being activated."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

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


@pytest.mark.usefixtures("prefect_api")
def test_the_command_example_learns(branchwork):
    branchwork("run", "example:command")
    status = json.loads(branchwork("status", "command", "--json"))
    assert (status["state"], status["failed"]) == ("finished", 0)
    assert status["test_score"] > 0.9


@pytest.mark.usefixtures("prefect_api")
def test_a_new_campaign_runs_as_it_is_written(branchwork):
    branchwork("new", "first")
    branchwork("run", "first/campaign.yaml")
    status = json.loads(branchwork("status", "first", "--json"))
    assert (status["state"], status["failed"]) == ("finished", 0)
    assert status["test_score"] < 0.5
