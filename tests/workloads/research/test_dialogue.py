"""What the prompts of a whole campaign tell the model."""

import shutil

import pytest

from branchwork import api
from branchwork.runtime.environment import variables
from support.model_server import ModelServer
from support.research import ResearchProject, reply

pytestmark = [
    pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed"),
    pytest.mark.slow,
]
JUDGE = """import json, sys
request = json.load(open(sys.argv[1]))
guess = json.load(open(request["outputs"] + "/guesses.json"))[0]
result = {"score": 2.6359771234 + guess / 1e8, "metrics": {"latency_ms": guess}}
json.dump(result, open(request["result"], "w"))
"""


def test_prompts_hold_limits_output_metrics_full_scores_and_other_traces(tmp_path):
    project = ResearchProject(
        tmp_path,
        {"timeout": "47s", "tries": 2, "trial": 1},
        constraints={"latency_ms": {"max": 5}},
        search={"traces": 2, "parallel": 1, "merge": 0},
        budget={"experiments": 4},
        confirm=0,
    )
    (tmp_path / "judge.py").write_text(JUDGE)
    larger = reply("A larger ensemble.", "print('the solver gave up')", "return 70")
    replies = [larger, "Too slow.", reply("A small one.", "return 2"), "Fine.", larger, larger, "Again."]
    with ModelServer(replies) as server, variables(server.variables):
        status = api.run(project.file, store=tmp_path / "store")
    first, lesson, second, second_lesson, _, refusal, _ = (call.prompt for call in server.calls)
    assert all(told in first for told in ("47s", "latency_ms must be at most 5", "Score 2.6359771284"))
    breach = "latency_ms is 70, and must be at most 5"
    assert all(told in lesson for told in (breach, "the solver gave up", "2.6359778234", "2.6359771284"))
    assert all(told in second for told in ("A larger ensemble.", breach, "Too slow."))
    assert "e0002, rejected, score 2.6359778234" in second_lesson
    assert "tried before, as e0002" in refusal
    assert (status.winner, status.failed) == ("e0003", 0)
