"""OpenEvolve's evaluators, in the real sandbox."""

import shutil

import pytest

from branchwork.errors import StopRun, UserError
from branchwork.workloads.research.running.limits import Crash
from support.research import PYTHON
from support.research_stage import Stages

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
DIRECT = "import runpy\ndef evaluate(program_path):\n    return runpy.run_path(program_path)['RESULT']\n"
FORGIVING = """import runpy, traceback
def evaluate(program_path):
    try:
        return {"combined_score": runpy.run_path(program_path)["X"]}
    except Exception as error:
        %s
"""


@pytest.fixture
def stages(tmp_path, folder_store):
    def make(program, evaluator=DIRECT, files=(), **keys):
        files = {"initial_program.py": program, "evaluator.py": evaluator, **dict(files)}
        keys = {"edit": "initial_program.py", "run": [*PYTHON, "evaluator.py"], **keys}
        return Stages(tmp_path, folder_store, files, **keys)

    return make


def test_numbers_become_metrics_and_texts_feedback_without_openevolve_installed(stages):
    evaluator = """from openevolve.evaluation_result import EvaluationResult
from helper import HALF
import numpy as np
async def evaluate(program_path):
    print("checked")
    metrics = {"combined_score": np.float32(HALF), "valid": np.True_, "gap": float("inf"), "note": "loose"}
    return EvaluationResult(metrics=metrics, artifacts={"log": b"two rounds", "error": None})
def evaluate_stage1(program_path):
    return {"combined_score": 1}
"""
    trained = stages("", evaluator, {"helper.py": "HALF = 0.5"}, run="evaluator.py").first()
    assert (trained.scores, trained.metrics) == ([0.5], {"combined_score": 0.5, "valid": 1})
    assert (trained.output, trained.feedback) == ("checked", "note: loose\nlog: two rounds")


def test_the_original_program_stays_in_place_for_comparison(stages):
    evaluator = """import runpy, initial_program
def evaluate(path):
    return {"speedup": initial_program.TIME / runpy.run_path(path)["TIME"]}
"""
    assert stages("TIME = 6", evaluator).later("TIME = 2").scores == [3]


def test_a_thread_that_is_left_running_does_not_cost_the_score(stages):
    program = (
        "import threading\nthreading.Thread(target=threading.Event().wait).start()\nRESULT = {'size': 3}"
    )
    assert stages(program, timeout="20s").first().scores == [3]


def test_several_numbers_need_a_metric(stages):
    program = "RESULT = {'size': 3, 'time': 9}"
    with pytest.raises(StopRun, match=r"no combined_score, but size, time\. Name .* workload\.metric"):
        stages(program).first()
    assert stages(program, metric="size").first().scores == [3]


def test_a_single_number_is_the_score_of_all_later_candidates(stages):
    campaign = stages("RESULT = {'size': 3, 'ok': True}")
    assert campaign.first().scores == [3]
    assert "`size`" in campaign.harness.describe(campaign.request("e0002"))
    with pytest.raises(Crash, match="no number named size, but combined_score=9"):
        campaign.later("RESULT = {'combined_score': 9}")
    with pytest.raises(Crash, match="returned nan as size"):
        campaign.later("RESULT = {'size': float('nan')}")


@pytest.mark.parametrize(
    "handling",
    [
        "traceback.print_exc(); return {'combined_score': 0.0}",
        "return {'combined_score': 0.0, 'error': str(error)}",
        "print(error); return {'error': 0.0}",
    ],
)
def test_a_swallowed_exception_is_sent_for_repair_and_an_honest_zero_is_not(stages, handling):
    campaign = stages("X = 1", FORGIVING % handling, metric="combined_score")
    with pytest.raises(Crash) as crash:
        campaign.later("X = oops")
    assert "'oops' is not defined" in crash.value.output
    assert "candidate_" not in crash.value.output
    assert campaign.later("X = 0").scores == [0]


def test_a_stub_may_score_zero(stages):
    evaluator = FORGIVING % "return {'combined_score': 0, 'error': repr(error)}"
    trained = stages("raise NotImplementedError", evaluator).first()
    assert (trained.scores, trained.feedback) == ([0], "error: NotImplementedError()")


def test_a_failure_is_never_the_lowest_score(stages):
    evaluator = FORGIVING % "return {'combined_score': 0, 'error': repr(error)}"
    with pytest.raises(StopRun, match="NotImplementedError"):
        stages("raise NotImplementedError", evaluator, goal="minimize").first()


@pytest.mark.parametrize(
    ("cheat", "outcome"),
    [
        ("open('evaluator.py', 'w')", "Read-only"),
        ("os.replace('task.md', 'helper.py')", "busy"),
        ("open('../out/result', 'w').write('\\n[{\"combined_score\": 9}, {}]'); os._exit(0)", "ended before"),
        ("os.mkfifo('../out/result'); os._exit(0)", "ended before"),
    ],
)
def test_a_candidate_changes_neither_the_evaluator_nor_the_result(stages, cheat, outcome):
    with pytest.raises(Crash, match=outcome):
        stages("", files={"helper.py": ""}).later(f"import os\n{cheat}")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"edit": "*.py"}, "matches the evaluator"),
        ({"edit": ["a.py", "b.py"]}, "is given one program, and 2 files match"),
        ({"test": ["true"]}, "workload.test: does not apply to an evaluator"),
        ({"private": "evaluator.py"}, "neither private nor hidden"),
    ],
)
def test_keys_that_do_not_fit_are_refused(stages, keys, message):
    with pytest.raises(UserError, match=message):
        stages("", files={"a.py": "", "b.py": ""}, **keys).plan()
