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
from branchwork.metabbo import Decision, Gaussian, Suite, from_function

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

class Bowls(Suite):
    functions = (1, 2)

    def problem(self, item):
        return from_function(lambda x: item.function * (x**2).sum(), [(-1, 2)] * item.dim, optimum=0)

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
        monkeypatch.setattr(
            sys, "argv", ["branchwork", "bench", *(f"{k}={v}" for k, v in flags.items() if v)]
        )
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


def test_a_second_report_replaces_the_first_whole_and_spares_other_files(bench, tmp_path):
    report = tmp_path / "report"
    bench(optimizers="de,pso", functions="1,2", report="report")
    (report / "notes.txt").write_text("mine")

    assert bench(report="report", out="report/rows.csv")[0] == 0
    assert [str(path.relative_to(report)) for path in report.glob("coco/*/*.info")] == [
        "coco/de/bbobexp_f1_DIM2.info"
    ]
    assert bench(suite="niching", dim="1", report="report")[0] == 0
    assert {path.name for path in report.iterdir()} == {
        *("notes.txt", "rows.csv", "summary.json"),
        *("ecdf.png", "convergence.png", "solutions.png"),
    }


@pytest.mark.parametrize("name", ["summary.json", "ecdf.png", "coco/annotations/train.json"])
def test_a_report_does_not_replace_what_no_bench_wrote(bench, tmp_path, name):
    mine = tmp_path / "report" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("{}")
    if "/" in name:
        (tmp_path / "report/summary.json").write_text('{"request": {}, "optimizers": []}')

    status, printed = bench(report="report")

    assert (status, mine.read_text()) == (2, "{}")
    assert "is not from an earlier bench" in " ".join(printed.err.split())


@pytest.mark.parametrize(
    ("flags", "columns"),
    [
        ({"suite": "zdt", "optimizers": "nsga2,random"}, ["hypervolume"]),
        ({"suite": "wfg", "optimizers": "moead", "objectives": "5", "dim": ""}, ["hypervolume"]),
        (
            {"suite": "niching", "functions": "2,4", "dim": ""},
            ["peak_ratio", "peak_ratio_1e-4", "success_1e-4"],
        ),
        ({"suite": "multitask", "optimizers": "mfea,de"}, ["task_targets", "task_1", "task_2"]),
        ({"suite": "uav", "dim": "6"}, ["cost_ratio"]),
    ],
    ids=lambda case: case["suite"] if isinstance(case, dict) else "",
)
def test_a_suite_with_its_own_measure_gets_its_columns_and_its_picture(bench, tmp_path, flags, columns):
    status, printed = bench(**flags, report="report")
    written = rows(tmp_path / "rows.csv")
    best = json.loads((tmp_path / "report/summary.json").read_text())["optimizers"][0]
    scores = [float(row[columns[0]]) for row in written if row["optimizer"] == best["optimizer"]]

    assert (status, list(written[0])[6:]) == (0, columns)
    assert best["score"] == pytest.approx(sum(scores) / len(scores))
    assert best["measure"].split()[0] in printed.out
    assert (tmp_path / "report/solutions.png").exists()


def test_a_users_own_suite_runs_by_module_and_class(bench, tmp_path):
    status, _ = bench(suite="own_optimizers:Bowls", optimizers="own_optimizers:Centre", functions="")

    assert status == 0
    assert [float(row["error"]) for row in rows(tmp_path / "rows.csv")] == [0.5, 0.5, 1, 1]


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
        ("suite", "bbob-nosy", "did you mean 'bbob-noisy'"),
        ("suite", "bbob-noisy", "--functions: should be greater than or equal to 101, not 1"),
        ("suite", "bbob-largescale", "--dim: should be one of 20, 40, 80, 160, 320, 640"),
        ("suite", "niching", "--dim: should be 1 for niching function 1, not 2"),
        ("suite", "zdt", "de handles only one objective"),
        ("suite", "own_optimizers:Centre", "should be a subclass of"),
        ("objectives", "3", "--objectives: should be 1, not 3"),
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


def test_without_ray_only_the_serial_mode_runs(bench, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    status, printed = bench(mode="full")
    assert status == 2
    assert "every --mode but serial runs on Ray: this needs branchwork[ray]" in printed.err
    assert not (tmp_path / "rows.csv").exists()
    assert bench(mode="serial")[0] == 0
