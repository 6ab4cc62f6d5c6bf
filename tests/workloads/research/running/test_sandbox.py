"""What a candidate can see and do. Each one runs in the real sandbox."""

import errno
import json
import os
import platform
import shutil
import socket
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest

from branchwork.api.session import prepare_file
from branchwork.config.campaign import StageResources
from branchwork.errors import UserError
from branchwork.ledger.view import CampaignView
from branchwork.workloads import EvaluateRequest, TrainRequest
from branchwork.workloads.research.harnesses.contract import ContractHarness
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.prompting.environment import describe_environment
from branchwork.workloads.research.running import working_folder
from branchwork.workloads.research.running.limits import Crash
from branchwork.workloads.research.running.runner import Runner
from branchwork.workloads.research.workload import Research
from support.engine import docker_engine
from support.research import PYTHON, ResearchProject, solution
from support.simulation import Simulation
from support.waiting import wait_for

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
IMAGE = "branchwork-test-empty"


@pytest.fixture(scope="module")
def docker(tmp_path_factory):
    """An engine with an image that holds only links into /usr, which the tests mount."""
    with docker_engine() as client:
        with tarfile.open(file := tmp_path_factory.mktemp("image") / "root.tar", "w") as archive:
            for name in ("/bin", "/lib", "/lib64"):
                if Path(name).is_symlink():
                    archive.add(name)
        subprocess.run(["docker", "import", file, IMAGE], check=True, capture_output=True)
        yield client


@pytest.fixture(params=["bubblewrap", pytest.param("docker", marks=pytest.mark.slow)])
def sandbox(request):
    if request.param == "bubblewrap":
        return {"sandbox": "bubblewrap", "mounts": []}
    request.getfixturevalue("docker")
    run = [os.path.realpath(sys.executable), "-S", "solve.py"]
    return {"sandbox_image": IMAGE, "mounts": ["/usr", sys.base_prefix], "run": run}


@pytest.fixture
def stage(tmp_path, folder_store, monkeypatch):
    for name in ("OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "OTHER_TOKEN", "WANTED"):
        monkeypatch.setenv(name, f"value of {name}")
    monkeypatch.setenv("ALIAS", "value of OPENAI_API_KEY")
    forwarded = {"kind": "command", "run": ["true"], "env": ["WANTED", "OPENAI_API_KEY", "ALIAS"]}
    with Simulation(folder_store, workload=forwarded, data={"path": "items.jsonl"}) as campaign:
        campaign.propose()
    return Stage(tmp_path, CampaignView(url=folder_store.url, name="trial", experiment="e0001", stage="val"))


@pytest.fixture
def evaluate(stage):
    return stage.evaluate


class Stage:
    """Runs the steps of the contract as a stage would, on one item whose label is 1."""

    def __init__(self, root, view):
        self.user, self.model, self._view = ResearchProject(root / "project"), root / "stage/model", view
        self.model.mkdir(parents=True)
        self._fields = {"experiment": "e0001", "params": {}, "seed": 0, "campaign": view}
        self._fields |= {"data_dir": self.user.folder, "artifacts": root / "stage/artifacts"}
        self._fields |= {"checkpoint": root / "stage", "items": root / "stage/items.jsonl"}

    def harness(self, item=(), named=(), **changes):
        """`named` are the private paths that the plan would find."""
        if file := self._fields.get("items"):
            file.write_text(json.dumps(self.user.items[-1] | dict(item)))
        options = Research(**{k: v for k, v in (self.user.workload | changes).items() if k != "kind"})
        return ContractHarness(
            options, Project(options, self.user.folder, ["items.jsonl", self._view.url, *named])
        )

    def drop_items(self):
        del self._fields["items"], self._fields["data_dir"]

    @property
    def note(self):
        return self._view.note("e0001")

    @property
    def training(self):
        return TrainRequest(resume=self.model, **self._fields)

    def train(self, script, **changes):
        """`script` is the whole of solve.py, after it has read `step` and `request`."""
        start = "import json, os, sys\nstep, request = sys.argv[1], json.load(open(sys.argv[2]))\n"
        self.code = {"solve.py": start + script}
        return self.harness(**changes).train(self.code, self.training, self.model)

    def evaluate(self, *body, **changes):
        """Scores the body of `predict`, or without one the code that was trained."""
        code = {"solution.py": "import json, os, socket, time\n" + solution(*body)} if body else self.code
        return self.harness(**changes).evaluate(
            code, EvaluateRequest(split="val", **self._fields), self.model
        )


def seen(evaluate, expression, **options):
    with pytest.raises(Crash) as crash:
        evaluate(f"raise SystemExit(json.dumps({expression}))", **options)
    assert crash.value.output.startswith(("[", "{")), crash.value.output
    return json.loads(crash.value.output)


def test_it_sees_no_label_data_store_judge_home_or_key(evaluate, sandbox, tmp_path, folder_store):
    project = tmp_path / "project"
    for name in (".env", "answers.json", "pictures/1.png", "pictures/2.png", "masks/1.png", "settings.json"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).touch()
    (project / "copy.jsonl").symlink_to("items.jsonl")
    secrets = [f"{project}/items.jsonl", f"{project}/judge.py", f"{folder_store.url}/campaigns", __file__]
    item, code, data, reachable, variables = seen(
        evaluate,
        "[item, sorted(os.listdir()), [f for _, _, files in os.walk(request['data_dir']) for f in files], "
        f"[path for path in {secrets} if os.path.exists(path)], dict(os.environ)]",
        item={"picture": "pictures/1.png", "mask": "masks/1.png", "source": "items.jsonl"},
        hidden=["label", "mask"],
        private=["answers.json"],
        named=["pictures", "masks"],
        **sandbox | {"mounts": [*sandbox["mounts"], str(project), folder_store.url]},
    )
    assert set(item) == {"x", "text", "picture", "source"}
    assert code == ["campaign.yaml", "settings.json", "solution.py", "solve.py", "task.md"]
    assert (data, reachable) == (["1.png"], [])
    assert [name for name, value in variables.items() if "value of" in value] == ["WANTED"]


def test_the_home_folder_shows_nothing_but_the_interpreter(evaluate):
    home = Path.home()
    needed = {
        Path(path).relative_to(home).parts[0]
        for path in (sys.prefix, sys.base_prefix, *sys.path)
        if home in Path(path).parents
    }
    assert set(seen(evaluate, f"os.listdir('{home}') if os.path.exists('{home}') else []")) <= needed


def test_a_listener_is_out_of_reach_in_the_sandbox_only(evaluate, sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        reaches = f"return int(socket.socket().connect_ex({listener.getsockname()}) == 0)"
        assert evaluate(reaches, **sandbox).scores == (0,)
        assert evaluate(reaches, sandbox="none").scores == (1,)


def test_without_a_sandbox_it_still_gets_no_key(evaluate):
    assert seen(evaluate, "[k for k, v in os.environ.items() if 'value of' in v]", sandbox="none") == [
        "WANTED"
    ]


def test_its_own_score_counts_only_without_a_judge_and_its_own_tokens_never(evaluate):
    boast = ("json.dump({'scores': [9], 'tokens': 5}, open(request['result'], 'w'))", "return 0")
    assert evaluate(*boast).scores == (0,)
    alone = evaluate(*boast, judge=None, hidden=[])
    assert (alone.scores, alone.tokens) == ((9,), 0)


@pytest.mark.parametrize(
    ("body", "limit", "fault"),
    [
        (["time.sleep(600)"], {"timeout": "1s"}, "ended after 1s"),
        (["kept = [b'x' * 2**20 for _ in range(300)]", "time.sleep(600)"], {"memory": "100MB"}, "memory"),
        (["open(request['checkpoint'] + '/more', 'w')"], {}, "Read-only file system"),
        (["os.symlink('../../in', request['outputs'] + '/guesses.json')", "os._exit(0)"], {}, "is a link"),
        (["os.mkfifo(request['artifacts'] + '/pipe')", "return 1"], {}, "not a plain file"),
        (["return float('nan')"], {}, "the judge wrote a bad result"),
    ],
)
def test_a_fault_of_the_candidate_is_named(evaluate, sandbox, request, body, limit, fault):
    with pytest.raises(Crash) as crash:
        evaluate(*body, **sandbox, **limit)
    assert fault in f"{crash.value} {crash.value.output}"
    if "sandbox_image" in sandbox:
        client = request.getfixturevalue("docker")
        wait_for(lambda: not client.api.containers(all=True, filters={"ancestor": IMAGE}))


def test_what_train_writes_beside_itself_is_there_in_a_later_stage_and_nowhere_else(stage, sandbox):
    (stage.user.folder / "out").mkdir()
    script = """
if step == "train":
    open("out/model.txt", "w").write("1"), open("task.md", "a").write("changed")
else:
    assert not os.path.exists("seen") and open("task.md").read().endswith("changed")
    open("seen", "w").close()
    json.dump([int(open("out/model.txt").read())], open(request["outputs"] + "/guesses.json", "w"))
"""
    assert stage.train(script, **sandbox).trial_scores == (1,)
    assert stage.evaluate(**sandbox).scores == stage.evaluate(**sandbox).scores == (1,)
    assert [*stage.model.iterdir(), *(stage.user.folder / "out").iterdir()] == []
    assert (stage.user.folder / "task.md").read_text() == "Guess the label."


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_large_file_is_shown_read_only(stage, sandbox, monkeypatch, has_hard_links):
    def refuse(*_):
        raise OSError(errno.EXDEV, "another file system")

    monkeypatch.setattr(working_folder, "_MOST_COPIED", 10**5)
    monkeypatch.setattr(working_folder, "_WORTH_A_MOUNT", 10**5)
    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    (large := stage.user.folder / "large.bin").write_bytes(b"x" * 2 * 10**6)
    assert stage.evaluate("return len(open('large.bin').read()) / 2e6", disk="1MB", **sandbox).scores == (1,)
    with pytest.raises(Crash, match="Read-only file system"):
        stage.evaluate("open('large.bin', 'w')", **sandbox)
    stage.evaluate("open('large.bin', 'w')", "return 1", sandbox="none")
    assert large.stat().st_size == 2 * 10**6


@pytest.mark.parametrize(
    "body",
    [
        "open('big', 'w').write('x' * 10**8)",
        "open('big', 'w').truncate(10**12)",
        "[open(f'{request[\"outputs\"]}/{n}', 'w').write('x' * 600_000) for n in range(2)]",
        "[open(f'{os.environ[\"TMPDIR\"]}/{n}', 'w').close() for n in range(400)], time.sleep(600)",
    ],
)
@pytest.mark.parametrize("isolated", [True, False])
def test_a_run_cannot_write_more_than_its_disk(evaluate, sandbox, body, isolated):
    with pytest.raises(Crash, match=r"more than 1MB, which is workload\.disk") as crash:
        evaluate(
            "print('began')", body, "return 1", disk="1MB", **sandbox if isolated else {"sandbox": "none"}
        )
    assert crash.value.output.startswith("began")


def test_tmp_and_shared_memory_count_as_disk(evaluate, sandbox):
    writes = "[open(name, 'w').write('x' * 600_000) for name in ('/tmp/a', '/dev/shm/b')]"
    assert evaluate(writes, "return 1", disk="2MB", **sandbox).scores == (1,)
    with pytest.raises(Crash, match=r"workload\.disk"):
        evaluate(writes, "return 1", disk="1MB", **sandbox)


def test_open_files_count_after_they_are_deleted(evaluate):
    opens = "import tempfile; files = [tempfile.TemporaryFile() for _ in range(4)]"
    with pytest.raises(Crash, match=r"workload\.disk"):
        evaluate(opens, "[file.write(b'x' * 600_000) for file in files]", "time.sleep(600)", disk="1MB")


def test_a_candidate_can_end_its_own_processes(evaluate):
    start = "import subprocess; (child := subprocess.Popen(['sleep', '600'])).terminate()"
    assert evaluate(start, "return int(child.wait() == -15)", timeout="20s").scores == (1,)


def test_memory_that_forked_workers_share_counts_once(evaluate, sandbox):
    body = [
        "import multiprocessing",
        "kept = b'x' * 10**8",
        "with multiprocessing.get_context('fork').Pool(4) as pool:",
    ]
    assert evaluate(
        *body, "    pool.map(time.sleep, [0.4] * 4)", "return 1", memory="250MB", **sandbox
    ).scores == (1,)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bubblewrap", "none"])
def test_joblib_keeps_to_the_stages_cores_and_a_data_loader_has_its_workers(evaluate, kind):
    pytest.importorskip("torch")
    body = [
        "import joblib, torch",
        "assert joblib.effective_n_jobs(-1) == 1",
        "assert joblib.Parallel(2)(joblib.delayed(abs)(-n) for n in range(3)) == [0, 1, 2]",
        "return float(sum(torch.utils.data.DataLoader(torch.ones(4), num_workers=2))) / 4",
    ]
    assert evaluate(*body, run=["branchwork-python", "solve.py"], sandbox=kind, timeout="2m").scores == (1,)


def test_the_judge_gets_only_the_named_keys_and_cannot_pass_them_on(stage):
    (stage.user.folder / "judge.py").write_text(
        "import json, os, sys\n"
        "print(said := f\"{os.environ['OPENAI_API_KEY']} and {os.environ.get('AWS_SECRET_ACCESS_KEY')}\")\n"
        "result = {'score': 1, 'feedback': said, 'metrics': {'length': 3}}\n"
        "json.dump(result, open(json.load(open(sys.argv[1]))['result'], 'w'))\n"
    )
    trained = stage.train("print(step, sys.argv[2], os.path.abspath('solve.py'))")
    assert trained.output.splitlines() == [
        *("[train]", "train in/request.json solve.py", "[evaluate]", "evaluate in/request.json solve.py"),
        *("[judge]", "$OPENAI_API_KEY and None"),
    ]
    assert trained.feedback == "Metrics of the trial on training items: length 3.0\n$OPENAI_API_KEY and None"
    assert trained.metrics == {}


def test_a_folder_that_an_item_names_lacks_its_answer_and_private_files(stage):
    (case := stage.user.folder / "cases/1").mkdir(parents=True)
    for name in ("in.txt", "out.txt", "rubric.txt"):
        (case / name).touch()
    (case / "link.txt").symlink_to("out.txt")
    options = {"item": {"case": "cases/1", "answer": "cases/1/out.txt"}, "private": ["cases/*/rubric.txt"]}
    script = "print(*sorted(os.listdir(request['data_dir'] + '/cases/1')))\n"
    script += "step == 'train' or json.dump([1], open(request['outputs'] + '/guesses.json', 'w'))"
    output = stage.train(script, hidden=["answer"], **options).output
    assert output == "[train]\nin.txt link.txt out.txt\n[evaluate]\nin.txt"


def test_a_mount_does_not_show_a_private_file(evaluate, tmp_path):
    (extras := tmp_path / "project/extras").mkdir()
    (extras / "answers.txt").write_text("1")
    with pytest.raises(Crash, match="PermissionError"):
        evaluate(
            f"return int(open('{extras}/answers.txt').read())", mounts=["extras"], private=["*/answers.txt"]
        )


@pytest.mark.parametrize("kind", ["bubblewrap", "none"])
def test_a_runs_own_python_path_comes_first_and_never_leads_to_the_unedited_code(
    stage, tmp_path, monkeypatch, kind
):
    library, own, working = stage.user.folder / "lib", tmp_path / "own", tmp_path / "working"
    for folder in (library, own, working):
        folder.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(library))
    harness = stage.harness(sandbox=kind)
    finished = Runner(harness.options, harness.project, stage.training, PYTHON).run(
        "python",
        working,
        ["-c", "import sys; print(*sys.path[1:3])"],
        variables={"PYTHONPATH": f"{own}{os.pathsep}{library}"},
    )
    assert finished.output == f"{own} lib"


PRINTS = "print('a remark')\nstep == 'train' or json.dump({'score': 1}, open(request['result'], 'w'))\n"


@pytest.mark.parametrize(
    ("has_items", "keys", "shown"),
    [(False, {}, "a remark"), (True, {}, ""), (False, {"own_test": True}, ""), (False, {"trial": 1}, "")],
)
def test_validation_shows_its_output_only_if_no_trial_did_and_it_can_hold_no_item(
    stage, has_items, keys, shown
):
    keys = {"judge": None, "hidden": [], "trial": 0, **keys}
    if not has_items:
        stage.drop_items()
    stage.train(PRINTS, **keys)
    stage.evaluate(**keys)
    assert stage.note["validation_output"] == shown
    assert stage.note["seconds"] > 0


def test_a_failed_validation_names_the_limit_and_quotes_no_item(stage):
    with pytest.raises(Crash):
        stage.evaluate("print(item)", "open('big', 'w').write('x' * 10**7)", disk="1MB")
    assert stage.note == {
        "crash": "during validation, the candidate's evaluate wrote more than 1MB, which is workload.disk"
    }


def test_a_failed_validation_without_items_shows_the_candidates_error_and_never_the_judges(stage):
    stage.drop_items()
    (stage.user.folder / "judge.py").write_text("raise SystemExit('the answer is 42')")
    stage.train("", trial=0)
    with pytest.raises(Crash, match="42"):
        stage.evaluate()
    assert "the judge" in stage.note["crash"]
    assert "42" not in str(stage.note)
    stage.train("step == 'train' or solver()", trial=0)
    with pytest.raises(Crash):
        stage.evaluate()
    assert "NameError" in stage.note["crash"]


@pytest.mark.parametrize(
    ("change", "scores_itself", "has_test_data"),
    [
        ({}, False, False),
        ({"sandbox": "none"}, True, False),
        ({"judge": None, "hidden": []}, True, False),
        ({"own_test": True}, False, True),
    ],
)
def test_the_plan_says_what_the_final_score_rests_on(tmp_path, change, scores_itself, has_test_data):
    plan = prepare_file(ResearchProject(tmp_path, change).file, tmp_path / "store", None, None).plan
    assert (plan.scores_itself, plan.has_test_data) == (scores_itself, has_test_data)


def test_the_model_is_told_how_its_code_is_run(stage):
    judged = stage.harness().describe(stage.training)
    alone = stage.harness(judge=None, hidden=[], trial=0).describe(stage.training)
    assert all(
        part in judged for part in ("solve.py train REQUEST", "`label`", "A judge", "`SEED`", "tried on 1 ")
    )
    assert "`result`" in alone
    assert not any(part in alone for part in ("`label`", "judge", "tried on"))


def test_the_model_is_told_the_python_of_its_sandbox(stage, sandbox):
    harness = stage.harness(**sandbox)
    told = describe_environment(harness.options, harness.project, harness.options.run, StageResources())
    assert f"Python {platform.python_version()}, with no numerical" in told  # -S hides the packages


def test_the_model_is_told_its_packages_and_limits_where_there_is_no_sandbox(stage, monkeypatch, tmp_path):
    (smi := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA T4, 15360 MiB'")
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    harness, resources = (
        stage.harness(timeout="47s", disk="3GB"),
        StageResources(cpus=4, gpus=1, memory="1GB"),
    )
    told = describe_environment(harness.options, harness.project, ["branchwork-python", "a.py"], resources)
    parts = (
        f"numpy {version('numpy')}",
        "4 CPU cores",
        "1 GPU (NVIDIA T4, 15360 MiB)",
        "47s",
        "1GB of memory",
        "3GB",
    )
    assert [part for part in parts if part not in told] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edit": ["solutoin.py"]}, "workload.edit: solutoin.py matches no file"),
        ({"edit": ["judge.py"]}, "apart from the judge"),
        ({"task": "aim.md"}, "workload.task: cannot read"),
        ({"hidden": ["lable"]}, "did you mean 'label'"),
        ({"judge": None}, "hidden needs a judge"),
        ({"judge": ["branchwork-python", "jugde.py"]}, "workload.judge: there is no jugde.py"),
        ({"private": ["answer.json"]}, "workload.private: answer.json matches no file"),
        ({"prompts": {"repairs": "task.md"}}, "did you mean 'repair'"),
        ({"llm": {"key_env": "sk-abc"}}, "not the key itself"),
    ],
)
def test_a_mistake_in_the_file_is_refused_before_the_run(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        prepare_file(ResearchProject(tmp_path, change).file, tmp_path / "store", None, None)


def test_a_machine_without_a_sandbox_is_refused_unless_the_file_allows_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"needs a sandbox.*sandbox: none"):
        prepare_file(ResearchProject(tmp_path).file, tmp_path / "store", None, None)
    assert prepare_file(
        ResearchProject(tmp_path, {"sandbox": "none"}).file, tmp_path / "store", None, None
    ).plan.models
