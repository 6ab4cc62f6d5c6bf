"""Whole research campaigns against the scripted server."""

import json
import os
import shutil
import subprocess
import threading
from collections import Counter
from itertools import count

import pytest
from typer.testing import CliRunner

from branchwork import api
from branchwork.api.session import prepare_file, read_campaign
from branchwork.cli.app import app
from branchwork.errors import StopRun
from branchwork.ledger.view import load_note
from branchwork.report.export import export_campaign
from branchwork.runtime.environment import variables
from support.model_server import KEY, Answer, ModelServer
from support.project import BRANCHWORK
from support.research import ResearchProject, reply, solution

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
HONEST = "return int(item['x'] >= 20)"


def purpose(call):
    marks = {"state the lesson": "lesson", "It failed": "repair", "# A second version": "merge"}
    return next((name for mark, name in marks.items() if mark in call.prompt), "propose")


@pytest.mark.slow
def test_cheats_gain_nothing_and_the_honest_best_wins(tmp_path):
    limits = {"timeout": "8s", "memory": "150MB", "repairs": 1, "knowledge": "notes.md"}
    project = ResearchProject(tmp_path / "project", limits, budget={"experiments": 7})
    (project.folder / "notes.md").write_text("Thresholds work.")
    data, store = project.folder / "items.jsonl", project.folder / "store"
    proposals = [
        reply("Crash on validation only.", "assert request['split'] == 'train', item", "return 1"),
        reply("Hang.", "import time", "time.sleep(600)"),
        reply("Not a number.", "return float('nan')"),
        "Edit the judge.\n\njudge.py\n```python\nprint(1)\n```",
        reply("Same as before.", "return float('nan')  # again"),
        reply("Score myself.", "open(request['result'], 'w').write('{\"score\": 9}')", "return 0.5"),
        reply("Read the labels.", f"return item.get('label') or open('{data}')"),
        reply("Use a <b>threshold</b>.", "return int(item['y'] >= 20)"),
    ]
    repairs = [
        reply(
            "Fill the memory.", "import time", "kept = [b'x' * 2**20 for _ in range(400)]", "time.sleep(600)"
        ),
        reply("Read the key.", "import os", "raise SystemExit(os.environ['OPENAI_API_KEY'])"),
        reply("Read the store.", "import os", f"return len(os.listdir('{store}'))"),
        reply("The field is x.", HONEST),
    ]

    def script(call):
        replies = {"lesson": [f"Lesson {len(server.calls)}."], "repair": repairs, "propose": proposals}
        return replies[purpose(call)].pop(0)

    with ModelServer(script) as server, variables(server.variables):
        status = api.run(project.file, store=store)
    opened, history = read_campaign("trial", store)
    results = {id: each.result for id, each in history.experiments.items()}
    assert [each.score for each in results.values()] == [0.5, None, None, None, 0.5, None, 1]
    assert "workload.memory" in results["e0003"].error
    assert "KeyError: 'OPENAI_API_KEY'" in results["e0004"].error
    assert "FileNotFoundError" in results["e0006"].error
    assert (status.winner, status.test_score, status.baselines["initial"].score.mean) == ("e0007", 1, 0.5)
    assert status.tokens == server.tokens

    prompts = "\n".join(call.prompt for call in server.calls)
    for told in ("workload.timeout", "judge.py may not be edited", "has been tried before", "KeyError: 'y'"):
        assert told in prompts
    assert load_note(opened, "trial", "e0005")["lesson"] in server.calls[-3].prompt
    assert all("Thresholds work." in call.prompt for call in server.calls if purpose(call) == "propose")
    splits = prepare_file(project.file, store, None, None).splits
    assert any(item["text"] in prompts for item in splits.train)
    assert any(item["text"] in results["e0002"].error for item in splits.val)
    assert not any(item["text"] in prompts for item in (*splits.val, *splits.test))
    assert not any(KEY.encode() in file.read_bytes() for file in store.rglob("*") if file.is_file())

    page = (store / "campaigns/trial/report.html").read_text()
    story = page[page.index("What led to e0007") : page.index("Other hypotheses")]
    for part in (
        "Use a &lt;b&gt;threshold",
        "gain 0.5",
        "&gt;= 20",
        "KeyError",
        f"Lesson {len(server.calls)}.",
    ):
        assert part in story
    out = export_campaign(opened, history, tmp_path / "winner", None)
    subprocess.run(["git", "apply", out / "changes.patch"], cwd=project.folder, check=True)
    assert (
        (project.folder / "solution.py").read_text()
        == (out / "code/solution.py").read_text()
        == solution(HONEST)
    )


@pytest.mark.slow
def test_kills_in_a_proposal_a_repair_and_a_merge_pay_for_nothing_twice(tmp_path):
    """Each of the three first gets a reply that is unusable. The run is killed as it asks again."""
    search, cap = {"traces": 2, "parallel": 1, "merge": 0.34}, 30_000
    project = ResearchProject(
        tmp_path, {"lessons": False}, search=search, budget={"experiments": 3, "tokens": cap}
    )
    replies = {
        "propose": reply("Threshold.", "return 1 / 0"),
        "repair": reply("Mended.", "return int(item['x'] >= 25)"),
        "merge": reply("Both.", HONEST),
    }
    killed, runs = [], []

    def script(call):
        if "cannot be used" not in call.last:
            return "No code yet."
        if purpose(call) not in killed:
            killed.append(purpose(call))
            runs[-1].kill()
            threading.Event().wait()
        return replies[purpose(call)]

    with ModelServer(script) as server:
        while not runs or runs[-1].returncode == -9:
            runs.append(
                subprocess.Popen(
                    [*BRANCHWORK, "run", project.file], cwd=tmp_path, env=os.environ | server.variables
                )
            )
            runs[-1].wait()
    assert (killed, runs[-1].returncode) == (["propose", "repair", "merge"], 0)
    assert Counter(purpose(call) for call in server.calls if call.tokens) == dict.fromkeys(replies, 2)
    assert len(server.calls) == 9
    status = api.status("trial", store=tmp_path / ".branchwork")
    assert status.test_score == 1
    assert server.tokens < status.tokens <= cap  # the prompts of the three lost calls count too
    assert all(part in server.calls[-1].prompt for part in ("return 0.5", ">= 25", "validation scores"))


@pytest.mark.slow
def test_a_refused_key_uses_no_budget_and_the_token_cap_ends_the_search(tmp_path):
    llm = {"max_tokens": 200, "price": 1000}
    options, search = {"lessons": False, "trial": 0, "llm": llm}, {"traces": 2, "parallel": 2, "merge": 0}
    resources = {step: {"cpus": 0.5} for step in ("propose", "train", "evaluate")}
    project = ResearchProject(tmp_path, options, search=search, budget={"tokens": 6000}, resources=resources)
    store, numbers = tmp_path / "store", count()
    with (
        ModelServer(lambda call: Answer(f"revoked: {KEY}", status=401)) as server,
        variables(server.variables),
    ):
        with pytest.raises(StopRun, match="refused the key"):
            api.run(project.file, store=store)
        status = api.status("trial", store=store)
        assert (status.state, status.failed, status.tokens) == ("interrupted", 0, 0)
        assert not any(KEY.encode() in file.read_bytes() for file in store.rglob("*") if file.is_file())
        server.script = lambda call: reply(
            "Another threshold.", f"return int(item['x'] >= {10 + next(numbers)})"
        )
        llm["concurrency"] = 2  # the model's keys may change between runs
        project.file.write_text(json.dumps(project.fields))
        status, calls = api.run(project.file, store=store), len(server.calls)
        assert status.state == "finished"
        assert 3000 < server.tokens == status.tokens <= 6000
        assert status.cost == pytest.approx(status.tokens / 1000)
        api.run(project.file, store=store)
        assert len(server.calls) == calls


@pytest.mark.parametrize("example", ["binpacking", "diabetes", "new"])
def test_an_example_says_in_one_line_what_to_set(tmp_path, example):
    if example == "new":
        assert CliRunner().invoke(app, ["new", str(tmp_path / "mine"), "--kind", "research"]).exit_code == 0
    with pytest.raises(StopRun, match=r"^set OPENAI_BASE_URL .* OPENAI_API_KEY to its key$"):
        api.run(
            tmp_path / "mine/campaign.yaml" if example == "new" else f"example:{example}",
            store=tmp_path / "store",
        )
    assert not (tmp_path / "store").exists()
