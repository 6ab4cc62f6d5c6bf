"""What a candidate can see and do. Each one runs in the real sandbox."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from branchwork.api.session import prepare_file
from branchwork.errors import UserError
from branchwork.ledger.view import CampaignView
from branchwork.workloads import EvaluateRequest
from branchwork.workloads.research.contract import Steps
from branchwork.workloads.research.limits import Crash
from branchwork.workloads.research.project import Project
from branchwork.workloads.research.workload import Research
from support.engine import docker_engine
from support.research import ResearchProject, solution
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
def evaluate(tmp_path, folder_store, monkeypatch):
    """Scores the body of `predict` on one item, whose label is 1."""
    for name in ("OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "OTHER_TOKEN", "WANTED"):
        monkeypatch.setenv(name, f"value of {name}")
    user = ResearchProject(tmp_path / "project")
    forwarded = {"kind": "command", "run": ["true"], "env": ["WANTED", "OPENAI_API_KEY"]}
    with Simulation(folder_store, workload=forwarded) as campaign:
        campaign.propose()
    (tmp_path / "stage/model").mkdir(parents=True)
    request = EvaluateRequest(
        experiment="e0001",
        params={},
        seed=0,
        split="val",
        data_dir=user.folder,
        checkpoint=tmp_path / "stage/model",
        artifacts=tmp_path / "stage/artifacts",
        campaign=CampaignView(url=folder_store.url, name="trial", experiment="e0001", stage="val"),
    )

    def run(*body, item=(), **changes):
        options = Research(**{k: v for k, v in (user.workload | changes).items() if k != "kind"})
        runner = Steps(options, Project(options, user.folder, ["items.jsonl", folder_store.url]), request)
        code = {"solution.py": "import json, os, socket, time\n" + solution(*body)}
        return runner.evaluate(code, [user.items[-1] | dict(item)], request.checkpoint, "val")

    return run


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
        (["open('solve.py', 'a')"], {}, "Read-only file system"),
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
