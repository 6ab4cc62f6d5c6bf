"""Which harness a program gets, by its source."""

import pytest

from branchwork.workloads.research.harnesses.contract import ContractHarness
from branchwork.workloads.research.harnesses.evaluator import EvaluatorHarness
from branchwork.workloads.research.harnesses.script import ScriptHarness
from support.research_stage import Stages

MAIN = "\nif __name__ == '__main__':\n    "
SERVES = "request = json.load(open(sys.argv[2]))\n    if sys.argv[1] == 'evaluate':\n        "
WRITES = "json.dump({}, open(request['result'], 'w'))"
EVALUATORS = [
    "def evaluate(p): return {'score': 1}",
    "import sys\nsys.path.insert(0, 'lib')\ndef evaluate(p, config=None): return {'score': 1}",
    "from scoring import run as evaluate",
    f"def evaluate(program_path): ...{MAIN}demo()",
    f"def evaluate(p): ...{MAIN}print(evaluate(sys.argv[1]))",
    f"def evaluate(p): ...{MAIN}print(evaluate('idea.py'))",
    f"def evaluate(path): return {{'combined_score': run('train')['result']}}{MAIN}evaluate(sys.argv[1])",
]
CONTRACTS = [
    f"def evaluate(request): ...{MAIN}{SERVES}{WRITES.format('evaluate(request)')}",
    f"def evaluate(program_path): ...{MAIN}{SERVES}" + WRITES.format("evaluate('idea.py')['combined_score']"),
    "def train(request): ...\ndef evaluate(request): ...\nglobals()[sys.argv[1]](load(sys.argv[2]))",
    "from library import serve, evaluate\nserve(evaluate)",
    "def evaluate(:",
]
SCRIPTS = [
    "def evaluate(model): ...\nprint('combined_score', evaluate(fit()))",
    f"def evaluate(path): ...{MAIN}print(evaluate('model.pt'))",
    "def evaluate(model, loader): ...",
    "def evaluate(model): ...\ndef main(): ...\nscore = main()",
]


@pytest.mark.parametrize(
    ("source", "keys", "kind"),
    [
        *((source, keys, EvaluatorHarness) for source in EVALUATORS for keys in ({}, {"metric": "score"})),
        *((source, {}, ContractHarness) for source in CONTRACTS),
        *((source, {"metric": "score"}, ScriptHarness) for source in SCRIPTS),
        (EVALUATORS[0], {"run": "run.py"}, EvaluatorHarness),
        (EVALUATORS[0], {"run": ["python3", "-u", "./run.py"]}, EvaluatorHarness),
        (EVALUATORS[4], {"run": ["python", "run.py", "idea.py"], "metric": "score"}, ScriptHarness),
    ],
)
def test_a_program_is_told_by_its_source(tmp_path, source, keys, kind):
    keys = {"edit": "idea.py", "run": ["python", "run.py"], **keys}
    assert isinstance(Stages(tmp_path, None, {"run.py": source, "idea.py": ""}, **keys).harness, kind)
