"""What the prompts tell the model."""

import shutil
from functools import partial

import pytest

from branchwork import api
from branchwork.ledger.view import CampaignView
from branchwork.llm.replies import estimate_prompt
from branchwork.runtime.environment import variables
from branchwork.store.results import StageResult
from branchwork.workloads.protocol import ProposeRequest
from branchwork.workloads.research.prompting.dialogue import Dialogue
from branchwork.workloads.research.running.limits import Crash
from support.model_server import MODEL, ModelServer
from support.research import ResearchProject, reply
from support.research_stage import Stages
from support.simulation import Simulation

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
JUDGE = """import json, sys
request = json.load(open(sys.argv[1]))
guess = json.load(open(request["outputs"] + "/guesses.json"))[0]
result = {"score": 2.6359771234 + guess / 1e8, "metrics": {"latency_ms": guess}}
json.dump(result, open(request["result"], "w"))
"""


@pytest.mark.slow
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
    assert all(told in second for told in ("A larger ensemble.", breach, "Too slow.", "the solver gave up"))
    assert "e0002, rejected, score 2.6359778234" in second_lesson
    assert "tried before, as e0002" in refusal
    assert (status.winner, status.failed) == ("e0003", 0)


@pytest.fixture
def converse(tmp_path, folder_store, monkeypatch):
    """The calls of a proposal and a repair, after four edits that printed much and broke a constraint."""

    def converse(files=(), context=32_000, **keys):
        files = {"idea.py": "X = 1\n", "run.py": "import idea\nprint('loss', idea.X)\n", **dict(files)}
        keys |= {"edit": "idea.py", "run": ["branchwork-python", "run.py"], "metric": "loss"}
        stages = Stages(tmp_path, None, files, llm={"model": MODEL, "context": context}, **keys)
        monkeypatch.chdir(stages.folder)
        fields = {"search": {"traces": 1}, "constraints": {"recall": {"min": 0.3}}, "goal": "minimize"}
        view = partial(CampaignView, url=folder_store.url, name="trial", stage="propose")
        with Simulation(folder_store, **fields) as campaign:
            for number in range(5):
                id, recall = campaign.propose().id, 0.7 - 0.4 if number else 1
                view(experiment=id).publish(hypothesis=f"Idea {number}.", output="A line.\n" * 750)
                campaign.finish(id, StageResult(scores=[number + 1], metrics={"recall": recall}))
            own = view(experiment=campaign.propose().id)
        folders = dict.fromkeys(("checkpoint", "artifacts", "resume"), tmp_path)
        request = ProposeRequest(experiment=own.experiment, params={}, seed=0, campaign=own, **folders)
        replies = [f"More.\n```python\nX = {number}\n```" for number in (2, 3)]
        with ModelServer(replies) as server, variables(server.variables):
            dialogue, base = Dialogue(stages.harness, own), stages.harness.original
            _, code = dialogue.propose(request, base)
            dialogue.repair(request, base, [code], [Crash("it ended", "A line.\n" * 750 + "KeyError")])
        return server.calls

    return converse


@pytest.mark.parametrize("context", [4096, 8192])
def test_in_a_small_context_output_is_shortened_before_any_attempt_is_dropped(converse, context):
    proposal, repair = calls = converse(context=context)
    assert all(estimate_prompt(call.body["messages"]) <= context * 3 / 4 for call in calls)
    assert all(f"Idea {number}." in proposal.prompt for number in range(1, 5))
    assert "recall is 0.29999999999999993, and must be at least 0.3" in proposal.prompt
    assert all(part in repair.prompt for part in ("X = 2", "KeyError"))


@pytest.mark.parametrize(("context", "is_short"), [(8192, True), (8193, False)])
def test_a_small_model_gets_a_short_prompt_with_the_limits(converse, context, is_short):
    prompt = converse(context=context, timeout="47s")[0].prompt
    assert ("# The machine" in prompt, "Reply in this form" in prompt) == (not is_short, is_short)
    assert all(told in prompt for told in ("47s", "recall must be at least 0.3"))


@pytest.mark.parametrize("show", [None, []])
def test_other_source_files_are_offered_unless_the_user_says_what_to_show(converse, show):
    prompt = converse({"helper.py": "def assist():\n    pass\n"}, show=show)[0].prompt
    assert ("helper.py" in prompt) == (show is None)


def test_templates_keep_the_values_of_the_last_release(converse):
    common = "{{ task }} {{ goal }} {{ code }} {{ read_only }} {{ files }} {{ whole_file }} {{ markers }}"
    propose = (
        "[{{ knowledge }}{{ feedback }}{{ other_code }}] {{ items + siblings }} {{ score }} {{ other }}"
        "{% for each in attempts + other_attempts %}"
        " {{ each.hypothesis }} {{ each.status }} {{ each.score }}{{ each.lesson }}{% endfor %} "
    )
    files = {"p.md": propose + common, "r.md": "{{ fault }} {{ hypothesis }} {{ output }} " + common}
    proposal, repair = converse(files, prompts={"propose": "p.md", "repair": "r.md"})
    assert "[] [] 1.0 None Idea 1. rejected 2.0 Idea 2." in proposal.prompt
    assert "KeyError Improve it. minimize idea.py" in repair.prompt
