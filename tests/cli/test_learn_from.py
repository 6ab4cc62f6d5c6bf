"""`--learn-from` on `ask`, `run` and `tune`."""

import json
from pathlib import Path

import pytest

from branchwork import api

SPACE = {"x": {"low": 0, "high": 1}}


@pytest.fixture(autouse=True)
def earlier(branchwork):
    for name in "ab":
        api.study(name, SPACE).add({"x": 0.5}, 1)


def test_ask_says_once_what_the_study_learns_from(branchwork):
    words = ("ask", "lab", "--param", "x=uniform(0,1)", "--learn-from", "a", "--learn-from", "b")
    status, printed, said = branchwork(*words)
    assert (status, json.loads(printed)["id"]) == (0, "e0001")
    assert said == "lab: learning from a (1 experiment) and b (1 experiment), sharing x\n"
    assert [branchwork(*again)[::2] for again in (words, ("ask", "lab"))] == [(0, "")] * 2
    assert "Learned    from a, b" in branchwork("status", "lab")[1]


def test_tune_writes_the_key_and_the_flag_of_run_replaces_it(branchwork):
    tune = ("tune", "--learn-from", "a", "--name", "new", "--write", "new.yaml", "--metric", "acc")
    assert branchwork(*tune, "--", "echo", "--x", "uniform(0,1)")[0] == 0
    assert "Learns    from a (1 experiment), sharing x\n" in branchwork("run", "new.yaml", "--dry-run")[1]
    assert "Learns    from b (" in branchwork("run", "new.yaml", "--dry-run", "--learn-from", "b")[1]
    for name, cause in ("a,b", "'a,b' is not a campaign name"), ("c", "there is no campaign 'c'"):
        status, _, said = branchwork("run", "new.yaml", "--dry-run", "--learn-from", name)
        assert (status, cause in said) == (2, True)
    assert not Path(".branchwork/campaigns/new").exists()
