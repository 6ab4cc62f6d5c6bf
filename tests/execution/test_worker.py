"""Real processes, doing one step each."""

import json
import os
import re
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from branchwork.config.campaign import StageResources, WorkloadSpec
from branchwork.errors import StoreError
from branchwork.execution.launch import ProcessLauncher
from branchwork.execution.log import LIMIT
from branchwork.execution.request import StageRequest
from branchwork.execution.worker import perform
from branchwork.store import open_store
from branchwork.store.results import fetch_checkpoint

PRELUDE = """
import json, os, subprocess, sys, time
from pathlib import Path
request = json.loads(Path(sys.argv[-1]).read_text())
"""


@pytest.fixture
def step(tmp_path):
    """Runs `code` as a command's step."""
    store = open_store(tmp_path / "store")

    def run(
        code,
        stage="train",
        experiment="e1",
        *,
        arguments=(),
        env=None,
        parents=(),
        workload=None,
        **resources,
    ):
        (tmp_path / "step.py").write_text(PRELUDE + textwrap.dedent(code))
        command = {"kind": "command", "run": [sys.executable, "step.py", *arguments], "env": list(env or {})}
        request = StageRequest(
            store=store.url,
            campaign="trial",
            experiment=experiment,
            stage=stage,
            workload=WorkloadSpec.model_validate(workload or command),
            command=() if workload else command["run"],
            params={"word": "é; $(true)"},
            seed=7,
            root_seed=3,
            splits=None,
            parents=parents,
            resources=StageResources(**resources),
        )
        variables = os.environ | (env or {})
        run.place = request.place
        return perform(request, ProcessLauncher(tmp_path, variables), variables)

    run.store = store
    return run


def test_a_command_gets_the_contracts_request_in_the_campaigns_folder(step, tmp_path):
    step("Path('seen').write_text(json.dumps([sys.argv[1:-1], request]))", arguments=["a b; $HOME"])
    arguments, request = json.loads((tmp_path / "seen").read_text())
    assert arguments == ["a b; $HOME", "train"]
    expected = {
        "experiment": "e1",
        "params": {"word": "é; $(true)"},
        "seed": 7,
        "split": "train",
        "parents": [],
    }
    assert request.items() >= expected.items()
    assert {"checkpoint", "resume"} <= request.keys()
    assert not {"items", "result"} & request.keys()
    assert not Path(request["checkpoint"]).exists()


def test_checkpoints_reach_children_best_first_and_evaluation(step):
    for experiment, weight in (("e1", 1), ("e2", 2)):
        step(f"Path(request['checkpoint'], 'w').write_text('{weight}')", experiment=experiment)
    merge = """
    weights = [Path(parent, "w").read_text() for parent in request["parents"]]
    Path(request["checkpoint"], "w").write_text("".join(weights))
    """
    step(merge, experiment="e3", parents=("e2", "e1"))
    score = """
    weight = int(Path(request["checkpoint"], "w").read_text())
    Path(request["result"]).write_text(json.dumps({"scores": [weight]}))
    """
    assert step(score, "val", "e3").scores == (21,)


def test_evaluation_and_children_get_the_folder_that_train_wrote(step):
    trained = step("""
    os.chdir(request["checkpoint"])
    for time, name in enumerate(["9.pt", "10.pt", "caf\\udce9"]):
        Path(name).write_text("w")
        os.utime(name, ns=(time, time))
    os.chmod("9.pt", 0o750), os.mkdir("empty"), os.symlink(".", "latest"), os.symlink("/absent", "out")
    """)
    look = """
    os.chdir(request["parents"][0] if "parents" in request else request["checkpoint"])
    assert [os.stat(name).st_mtime_ns for name in ("9.pt", "10.pt", "caf\\udce9")] == [0, 1, 2]
    assert (os.stat("9.pt").st_mode & 0o777, os.listdir("empty"), os.readlink("latest")) == (0o750, [], ".")
    Path(request.get("result", os.devnull)).write_text('{"score": 1}')
    """
    assert "the link 'out', which lies outside the checkpoint" in trained.ignored[0]
    assert step(look, "val").error is None
    assert step(look, experiment="e2", parents=("e1",)).error is None


def test_a_checkpoint_keeps_the_stages_work_that_it_links_to(step, tmp_path):
    (tmp_path / "last.ckpt").write_text("of an earlier experiment")
    step("Path(request['checkpoint'], 'w').write_text('parent')")
    train = """
    import shutil
    os.mkdir("run"), os.symlink(".", "run/loop"), shutil.copy2("step.py", "run/code")
    made = [Path(request[name], "w") for name in ("resume", "artifacts")] + [Path("last.ckpt"), Path("run/w")]
    for number, file in enumerate(made):
        file.write_text(str(number))
    for name, target in zip("abcde", [*made[:3], Path("run"), Path(request["parents"][0], "w")]):
        Path(request["checkpoint"], name).symlink_to(target.absolute())
    """
    assert step(train, experiment="e2", parents=("e1",)).read_parents
    fetch_checkpoint(step.store, "trial", "e2", back := tmp_path / "back")
    kept = [back / name for name in ("a", "b", "c", "d/w", "e")]
    assert [file.read_text() for file in kept] == ["0", "1", "2", "3", "parent"]
    assert not any(path.is_symlink() for path in (*kept, back / "d", back / "d/code"))


def test_a_link_to_what_was_there_before_the_stage_stays_a_link(step, tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("data/rows", "base.pt", "notes"):
        (tmp_path / name).write_text("not to be copied")
    step("Path(request['checkpoint'], 'base').symlink_to(Path('base.pt').absolute())")
    train = """
    Path("data/labels.cache").touch(), os.chmod("base.pt", 0o600), open("notes", "a").write("more")
    os.mkdir("new"), os.link("base.pt", "new/base.pt"), Path(".env").write_text("not to be copied")
    for target in ("data", "notes", "new", ".env", ".", Path(request["parents"][0], "base")):
        Path(request["checkpoint"], Path(target).name or "all").symlink_to(Path(target).absolute())
    """
    assert step(train, experiment="e2", parents=("e1",)).error is None
    assert step.store.keys("campaigns/trial/checkpoints/files") == []
    fetch_checkpoint(step.store, "trial", "e2", back := tmp_path / "back")
    assert [(back / name).readlink() for name in ("data", "base")] == [
        tmp_path / "data",
        tmp_path / "base.pt",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process's share of a page")
def test_memory_that_forked_workers_share_counts_once(step):
    code = """
    data = b"x" * 60_000_000
    workers = [os.fork() or (time.sleep(600), os._exit(0)) for _ in range(4)]
    time.sleep(1.1)
    """
    assert step(code, memory="150MB").error is None


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("sys.exit('unable to write to file </torch_1_2_0>: No space left on device (28)')", "shared memory"),
        ("import errno; raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))", "room, and no disk is full"),
    ],
)
def test_a_lack_of_room_on_disks_that_have_room_fails_the_experiment(step, code, cause):
    assert step(code).error.startswith(f"train exited with status 1; it ran out of {cause}")


def test_a_step_with_a_result_is_not_run_again(step):
    first = step("pass")
    assert step("sys.exit(1)") == first
    assert first.error is None


def test_a_damaged_checkpoint_stops_the_step_and_leaves_no_result(step):
    step("Path(request['checkpoint'], 'w').write_text('1')")
    step.store.put(*step.store.keys("campaigns/trial/checkpoints/files"), b"2")
    with pytest.raises(StoreError, match=r"'w' at .* is damaged"):
        step("pass", "val")
    assert step.store.get(step.place.result) is None


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("print('loading'); request['lr']", r"(?s)^train exited with status 1\nloading\n.*KeyError: 'lr'$"),
        ("os.kill(os.getpid(), 9)", "most likely for running out of memory"),
        ("os.kill(os.getpid(), 11)", "SIGSEGV"),
        ("sys.stdout.buffer.write(b'caf\\xe9'); sys.exit(3)", "status 3\ncaf\ufffd"),
    ],
)
def test_a_failure_is_a_result_with_the_logs_tail(step, code, error):
    assert re.search(error, step(code).error)


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (None, "wrote no result file"),
        ('{"scores": [1, NaN]}', "scores.1: should be a finite number"),
        ('{"scores": [null]}', "scores.0: should be a valid number"),
        ('{"scores": []}', "at least 1 item"),
        ('{"accuracy": 1}', "scores: is required"),
        ('{"score": "high"}', "score: should be a valid number"),
        ('{"score": [1, 2]}', "a list of them goes under scores"),
        ('{"scores": 0.5}', "scores: should be a list"),
        ('{"scores": [1e308, 1e308]}', "beyond"),
        ("[1, 2]", "not of the form"),
        ("{'scores': [1]}", "not JSON"),
        ("[" * 5000, "not JSON"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_result_fails_the_experiment_with_the_cause(step, content, error):
    step("pass")
    assert (
        error in step(f"Path(request['result']).write_text({content!r})" if content else "pass", "val").error
    )


def test_a_result_above_the_limit_is_refused_unread(step):
    step("pass")
    assert "limit of 64 MiB" in step("open(request['result'], 'w').truncate(2**32)", "val").error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_as_other_tools_write_it_is_read(step, encoding):
    step("pass")
    content = '{"scores": [true, 0, 0.5],\r\n "note": "extra"}\r\n'
    assert step(f"Path(request['result']).write_text({content!r}, '{encoding}')", "val").scores == (1, 0, 0.5)


DAEMON = """
subprocess.run(["sh", "-c", "sleep 600 & echo $! > daemon"], start_new_session=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps an orphan within reach")
@pytest.mark.parametrize(
    ("rest", "limits", "error"),
    [
        ("", {}, None),
        ("time.sleep(600)", {"timeout": "3s"}, "train timed out after 3s"),
        (
            "x = b'x' * 300_000_000; time.sleep(600)",
            {"memory": "200MB"},
            "train ran out of memory: its limit is 200MB",
        ),
    ],
    ids=["exit", "time-out", "memory"],
)
def test_the_whole_process_tree_ends_with_the_step(step, tmp_path, rest, limits, error):
    assert step(DAEMON + rest, **limits).error == error
    assert not psutil.pid_exists(int((tmp_path / "daemon").read_text()))


def test_a_flood_of_output_keeps_its_start_and_its_end(step):
    step("print('first'); print('x' * 20_000_000); print('last')")
    log = step.store.get(step.place.log)
    assert log.startswith(b"first\n")
    assert log.endswith(b"\nlast\n")
    assert b"bytes left out]" in log
    assert len(log) < LIMIT + 100


def test_a_forwarded_value_is_never_stored(step):
    result = step("sys.exit('bad token ' + os.environ['HUB_TOKEN'])", env={"HUB_TOKEN": "hunter2-hunter2"})
    assert result.error.endswith("bad token $HUB_TOKEN")
    assert not any(b"hunter2" in step.store.get(key) for key in step.store.keys(""))


def test_threads_are_sized_to_the_reservation(step, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert step("sys.exit(os.environ['OMP_NUM_THREADS'])", cpus=0.25).error.endswith("\n1")


def test_a_users_class_is_found_beside_the_campaign_and_built_with_its_options(step, tmp_path):
    (tmp_path / "mine.py").write_text(
        textwrap.dedent("""
        class Scaled:
            def __init__(self, scale): self.scale = scale
            def train(self, request): (request.checkpoint / "w").write_text(str(request.seed))
            def evaluate(self, request): return [self.scale * int((request.checkpoint / "w").read_text())]
        """)
    )
    workload = {"kind": "mine:Scaled", "scale": 3}
    step("", workload=workload)
    assert step("", "val", workload=workload).scores == (21,)
