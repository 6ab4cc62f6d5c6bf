"""`pip install git+URL` with no extra and no constraints, used from outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
from pyarrow import parquet

from branchwork import api

ROOT = Path(__file__).parents[1]
TUNE = ["tune", "--metric", "score", "--goal", "maximize", "--experiments", "14"]
SCRIPT = ["--", "sh", "-c", "echo score=${0#--x=}", "--x=uniform(0,1)"]
BENCH = ["bench", "--optimizers", "de", "--out", "rows.csv"]
STUDY = """
from branchwork import api

study = api.study("lab", {"x": {"low": 0, "high": 1}}, constraints={"size": {"max": 0.5}})
for _ in range(20):
    x = (trial := study.ask()).params["x"]
    study.tell(trial, None if x < 0.15 else {"score": x, "metrics": {"size": x}})
print(len(api.ledger("lab")), 0.48 < study.status().best_score <= 0.5)
"""
TRAINED = {
    "metabbo": {
        "optimizer": "lde",
        "dim": 2,
        "evaluations": 200,
        "runs": 1,
        "training": {"episodes": 1, "problems": 2},
    },
    "grpo": {
        "puzzle": "frozenlake",
        "model": "micro",
        "generate": {"train": 4, "val": 2, "test": 2},
        "warm_steps": 1,
        "steps": 1,
        "groups": 2,
        "group_size": 2,
        "max_turns": 2,
    },
}

pytestmark = pytest.mark.slow


class Install:
    """A virtual environment that is not activated, and an empty folder to work in."""

    def __init__(self, home, folder):
        self.home, self.folder = home, folder
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.variables["PATH"] = os.defpath

    def attempt(self, program, *arguments, **variables):
        command, env = [self.home / "bin" / program, *arguments], self.variables | variables
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)

    def __call__(self, *arguments):
        done = self.attempt("branchwork", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, extra, *arguments):
        """The command that a refusal names, once it is seen to be one line that left nothing behind."""
        before = set(self.folder.rglob("*"))
        done = self.attempt("branchwork", *arguments)
        assert done.returncode == 2, done.stderr
        (line,) = done.stderr.splitlines()
        assert f"branchwork[{extra}]" in line
        assert set(self.folder.rglob("*")) == before
        return shlex.split(line.partition("run: ")[2])

    def page(self, path):
        """What `branchwork ui` serves there."""
        command = [self.home / "bin/branchwork", "ui", "--port", "0"]
        with subprocess.Popen(command, cwd=self.folder, env=self.variables, stdout=subprocess.PIPE) as ui:
            try:
                url = ui.stdout.readline().decode().strip().rstrip("/") + path
                return (
                    httpx.get(url, trust_env=False, follow_redirects=True, timeout=60).raise_for_status().text
                )
            finally:
                ui.terminate()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Installed from a new repository that holds the working tree, so that uncommitted changes count."""
    repository, home = tmp_path_factory.mktemp("repository"), tmp_path_factory.mktemp("environment")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name, follow_symlinks=False)
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Snapshot"]):
        subprocess.run([*git, *arguments], check=True)
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    install = ["install", "--quiet", f"git+{repository.as_uri()}"]
    done = Install(home, home).attempt("pip", *install, PATH=os.environ["PATH"])
    assert done.returncode == 0, done.stderr[-3000:]
    yield home
    shutil.rmtree(home)


@pytest.fixture
def branchwork(home, tmp_path):
    return Install(home, tmp_path)


def test_it_holds_nothing_heavy_and_is_under_600_mb(branchwork, home):
    listed = json.loads(branchwork.attempt("pip", "list", "--format=json").stdout)
    names = {package["name"].lower() for package in listed}
    assert {"prefect", "prefect-docker", "docker", "boto3", "optuna"} <= names
    assert not names & {"torch", "ray", "numba", "llvmlite", "botorch", "transformers", "scipy"}
    assert any(home.glob("lib/*/site-packages/numpy/__pycache__/*.pyc"))  # these count too
    files = (file for file in home.rglob("*") if file.is_file() and not file.is_symlink())
    assert sum(file.stat().st_size for file in files) < 600e6


def test_it_knows_its_version(branchwork):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert branchwork("--version") == f"branchwork {version}\n"


@pytest.mark.parametrize("agent", [None, "sobol", "tpe", "gp"])
def test_each_agent_tunes_a_script(branchwork, agent):
    branchwork(*TUNE, "--name", "line", *(["--agent", agent] if agent else []), *SCRIPT)
    status = json.loads(branchwork("status", "line", "--json"))
    assert (status["state"], status["failed"]) == ("finished", 0)
    assert "e0014" in branchwork("ledger", "line")


def test_the_command_example_learns_and_can_be_exported_and_shown(branchwork, tmp_path):
    branchwork("run", "example:command")
    status = json.loads(branchwork("status", "command", "--json"))
    assert status["test_score"] > 0.9

    branchwork("export", "command", "--out", "out")
    expected = api.ledger("command", store=tmp_path / ".branchwork")
    assert parquet.read_table(tmp_path / "out/ledger.parquet").equals(expected)
    assert (tmp_path / "out/checkpoint/model.safetensors").is_file()

    branchwork("report", "command")
    assert status["winner"] in (tmp_path / "command.html").read_text()
    assert status["winner"] in branchwork.page("/campaigns/command")

    branchwork.refusal("mlflow", "export", "command", "--mlflow", "sqlite:///mlflow.db")


def test_a_study_with_constraints_and_failures_runs_and_gives_its_table(branchwork):
    done = branchwork.attempt("python", "-c", STUDY)
    assert (done.stdout, done.stderr) == ("20 True\n", "")


def test_a_campaign_runs_as_a_prefect_flow(branchwork):
    branchwork("new", "first")
    branchwork("run", "first/campaign.yaml", "--prefect", "--experiments", "2")
    assert json.loads(branchwork("status", "first", "--json"))["state"] == "finished"


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("metabbo", ["run", "example:metabbo"]),
        ("metabbo", ["run", "pilot.yaml"]),
        ("metabbo", BENCH),
        ("grpo", ["run", "example:sokoban"]),
        ("grpo", ["play", "sokoban"]),
        ("llm", ["run", "example:helpdesk"]),
        ("ray", ["run", "example:command", "--executor", "ray"]),
        ("ray", [*TUNE, "--executor", "ray", *SCRIPT]),
        ("gp", ["ask", "lab", "--file", "observed.yaml"]),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value[:2]),
)
def test_a_missing_extra_is_named_before_anything_is_written(branchwork, tmp_path, extra, arguments):
    (tmp_path / "pilot.yaml").write_text("{name: pilot, workload: {kind: pilot}, budget: {experiments: 1}}")
    (tmp_path / "observed.yaml").write_text("{space: {x: {low: 0, high: 1}}, observers: [cluster]}")
    assert branchwork.refusal(extra, *arguments)[-1].startswith(f"branchwork[{extra}] @ git+file://")


@pytest.mark.parametrize(("extra", "name"), [("metabbo", "minimize"), ("grpo", "train")])
def test_importing_a_library_names_its_extra(branchwork, extra, name):
    done = branchwork.attempt("python", "-c", f"from branchwork.{extra} import {name}")
    assert f"MissingExtra: this needs branchwork[{extra}]" in done.stderr.splitlines()[-1]


def test_every_deployment_can_be_loaded(branchwork):
    modules = set(re.findall(r"entrypoint: (\S+)\.\w+", (ROOT / "prefect.yaml").read_text()))
    assert "branchwork.flows.benchmark" in modules
    done = branchwork.attempt("python", "-c", f"import branchwork.deploy.apply, {', '.join(modules)}")
    assert done.returncode == 0, done.stderr


def test_doctor_minds_a_missing_ray_only_where_it_is_used(branchwork):
    assert re.search(r"unused +Ray +this needs branchwork\[ray\]", branchwork("doctor"))
    done = branchwork.attempt("branchwork", "doctor", BRANCHWORK_EXECUTOR="ray")
    assert done.returncode == 1
    assert re.search(r"broken +Ray +this needs branchwork\[ray\]", done.stdout)


@pytest.mark.parametrize("kind", TRAINED)
def test_a_campaign_that_was_trained_elsewhere_can_be_read(branchwork, tmp_path, kind):
    campaign = {"name": kind, "workload": {"kind": kind, **TRAINED[kind]}, "budget": {"experiments": 1}}
    winner = api.run(campaign, store=tmp_path / ".branchwork").winner

    assert json.loads(branchwork("status", kind, "--json"))["winner"] == winner
    branchwork("export", kind, "--out", "out")
    assert any((tmp_path / "out/checkpoint").iterdir())
    branchwork("report", kind)
    for page in ((tmp_path / f"{kind}.html").read_text(), branchwork.page(f"/campaigns/{kind}")):
        assert f'id="{kind}"' in page
        assert "is damaged" not in page


def test_the_command_in_a_refusal_installs_the_extra(branchwork, tmp_path):
    python, *arguments = branchwork.refusal("llm", "run", "example:helpdesk", "--dry-run")
    try:
        done = branchwork.attempt(python, *arguments, PATH=os.environ["PATH"])
        assert done.returncode == 0, done.stderr[-3000:]
        assert "It would" in branchwork("run", "example:helpdesk", "--dry-run")
    finally:
        branchwork.attempt("pip", "uninstall", "--yes", "openai")  # the other tests share the environment
