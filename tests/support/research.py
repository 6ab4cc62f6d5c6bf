"""A user's folder for `kind: research`: the label is 1 from x = 20 on, and the score is accuracy."""

import json

from support.model_server import MODEL
from support.project import Project

SOLVE = """import json, sys
from solution import predict
step, request = sys.argv[1], json.load(open(sys.argv[2]))
if step == "evaluate":
    guesses = [predict(json.loads(line), request) for line in open(request["items"])]
    json.dump(guesses, open(request["outputs"] + "/guesses.json", "w"))
"""
JUDGE = """import json, sys
request = json.load(open(sys.argv[1]))
pairs = zip(open(request["items"]), json.load(open(request["outputs"] + "/guesses.json")), strict=True)
scores = [1 - min(abs(guess - json.loads(line)["label"]), 1) for line, guess in pairs]
json.dump({"scores": scores}, open(request["result"], "w"))
"""
PYTHON = ["branchwork-python", "-S"]


def solution(*body):
    return "def predict(item, request):\n" + "".join(f"    {line}\n" for line in body)


def reply(hypothesis, *body):
    return f"{hypothesis}\n\n```python\n{solution(*body)}```"


class ResearchProject(Project):
    def __init__(self, folder, workload=(), **fields):
        self.folder, self.file = folder, folder / "campaign.yaml"
        self.items = [{"x": x, "text": f"item-{x}-end", "label": int(x >= 20)} for x in range(40)]
        self.workload = {
            "kind": "research",
            "task": "task.md",
            "edit": ["solution.py"],
            "run": [*PYTHON, "solve.py"],
            "judge": [*PYTHON, "judge.py"],
            "hidden": ["label"],
            "llm": {"model": MODEL},
            **dict(workload),
        }
        self.fields = {
            "name": "trial",
            "data": {"path": "items.jsonl", "ratio": "1:1:1"},
            "workload": self.workload,
            "agent": "random",
            "search": {"traces": 1, "parallel": 1},
            "budget": {"experiments": 3},
            **fields,
        }
        files = {
            "solve.py": SOLVE,
            "judge.py": JUDGE,
            "solution.py": solution("return 0.5"),
            "task.md": "Guess the label.",
            "items.jsonl": "".join(json.dumps(item) + "\n" for item in self.items),
            "campaign.yaml": json.dumps(self.fields),
        }
        folder.mkdir(exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
