import sys

import pytest

from branchwork.campaign.code import CodeHash
from branchwork.workloads.command import Command


@pytest.mark.parametrize(
    ("run", "edited", "changes"),
    [
        (["python", "step.py"], "project/step.py", True),
        (["python", "step.py"], "project/models/net.py", True),
        (["python", "-m", "pkg.train"], "project/pkg/train.py", True),
        (["python", "-m", "far.train"], "elsewhere/far/layers.py", True),
        ([sys.executable, "ROOT/elsewhere/step.py"], "elsewhere/step.py", True),
        (["sh", "-c", "uv run step.py"], "project/step.py", True),
        (["./train"], "project/train", True),
        (["python", "step.py"], "project/results.csv", False),
        (["python", "step.py"], "project/env/lib/module.py", False),
        (["python", "step.py"], "project/store/checkpoint/solution.py", False),
    ],
)
def test_the_hash_follows_the_code_that_would_run(tmp_path, monkeypatch, run, edited, changes):
    for name in (edited, "project/env/pyvenv.cfg", "project/step.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("before")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    command = Command(run=[word.replace("ROOT", str(tmp_path)) for word in run])
    code = CodeHash(command.run, tmp_path / "project", [tmp_path / "project/store"])
    before = code()
    (tmp_path / edited).write_text("after the edit")
    assert (code() != before) == changes
