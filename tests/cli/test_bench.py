import csv
import json
import subprocess
import sys

import pytest

from branchwork.cli.app import main

SMALL = {
    "--optimizers": "de",
    "--functions": "1",
    "--dim": "2",
    "--budget": "137",
    "--runs": "2",
    "--mode": "serial",
}
OWN_OPTIMIZERS = """
import torch
from gymnasium.spaces import Box
from branchwork.metabbo import Decision, Gaussian

class Centre:
    def start(self, arena):
        return arena

    def ask(self, arena):
        return arena.full(0.5, arena.runs, 10, arena.dim)

    def tell(self, arena, points, values):
        pass

class Policy(torch.nn.Linear):
    def forward(self, observations, memory):
        mean = super().forward(observations)
        return Decision(Gaussian(mean, torch.ones_like(mean)), mean[:, 0], memory)

class Steerable(Centre):
    def spaces(self, dim):
        return Box(0, 1, (1,)), Box(0, 1, (1,))

    def period(self, dim):
        return 2

    def observe(self, arena):
        return torch.zeros(arena.runs, 1)

    def steer(self, arena, actions):
        pass

    def policy(self):
        return Policy(1, 1)

class Deaf:
    start = ask = print
"""


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder of its own, and returns its exit status and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_optimizers.py").write_text(OWN_OPTIMIZERS)

    def run(**changes):
        flags = SMALL | {"--out": "rows.csv"} | {f"--{name}": value for name, value in changes.items()}
        monkeypatch.setattr(sys, "argv", ["branchwork", "bench", *(f"{k}={v}" for k, v in flags.items())])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr()

    return run


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_it_writes_a_row_for_each_run_and_prints_the_comparison(bench, tmp_path):
    status, printed = bench(
        optimizers="random, pilot", functions="4,6-7", instances="2-3", out="new/rows.csv"
    )
    written = rows(tmp_path / "new/rows.csv")

    assert status == 0
    assert list(written[0]) == ["optimizer", "function", "instance", "run", "evaluations", "error"]
    assert [tuple(row.values())[:5] for row in written] == [
        (name, function, instance, run, "137")
        for name in ("random", "pilot")
        for function in "467"
        for instance in "23"
        for run in "01"
    ]
    assert all(word in printed.out for word in ("targets", "random", "pilot"))


def test_the_report_holds_the_summary_the_plots_and_cocos_data(bench, tmp_path):
    bench(optimizers="de,lde=untrained", report="report")
    report = tmp_path / "report"

    assert len(json.loads((report / "summary.json").read_text())["optimizers"]) == 2
    assert all((report / f"{name}.png").read_bytes()[1:4] == b"PNG" for name in ("ecdf", "convergence"))
    assert {path.parent.name for path in report.glob("coco/*/*.info")} == {"de", "lde-untrained"}


def test_users_own_optimizers_and_policies_run_by_module_and_class(bench, tmp_path):
    status, _ = bench(optimizers="own_optimizers:Centre,own_optimizers:Steerable=untrained")
    written = rows(tmp_path / "rows.csv")

    assert (status, len(written)) == (0, 4)
    assert len({row["error"] for row in written}) == 1


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("optimizers", "de,shad", "did you mean 'shade'"),
        ("optimizers", "de,de", "de is named more than once"),
        ("optimizers", ",", "--optimizers: name at least one"),
        ("optimizers", "de=folder", "takes no checkpoint"),
        ("optimizers", "lde=absent", "absent is not a checkpoint folder"),
        ("optimizers", "absent:Class", "cannot load"),
        ("optimizers", "own_optimizers:Deaf", "no method tell"),
        ("optimizers", "own_optimizers:Steerable", "name a checkpoint folder"),
        ("functions", "20-25", "--functions: should be less than or equal to 24, not 25"),
        ("functions", "9-3", "runs backwards"),
        ("functions", "f1", "'f1' is not a number or a range"),
        ("instances", "0", "--instances"),
        ("dim", "1", "--dim"),
        ("budget", "0", "--budget"),
        ("runs", "0", "--runs"),
        ("workers", "0", "--workers"),
        ("mode", "fast", "'problem-testrun'"),
        ("out", ".", "is a folder"),
        ("out", "own_optimizers.py/rows.csv", "is a file"),
        ("report", "own_optimizers.py", "is a file"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_overwrites_nothing(bench, tmp_path, flag, value, cause):
    (tmp_path / "rows.csv").write_text("earlier")

    status, printed = bench(**{flag: value})

    assert status == 2
    assert cause in printed.err
    assert (tmp_path / "rows.csv").read_text() == "earlier"


def test_a_wrong_name_is_refused_before_torch_or_ray_loads(tmp_path):
    script = (
        "import atexit, sys; atexit.register(lambda: print({'torch', 'ray'} & set(sys.modules)));"
        "from branchwork.cli.app import main; main()"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "bench",
        "--optimizers",
        "gleet,nope",
        "--out",
        tmp_path / "x.csv",
    ]
    ended = subprocess.run(command, capture_output=True, text=True)

    assert (ended.returncode, ended.stdout.strip()) == (2, "set()")
