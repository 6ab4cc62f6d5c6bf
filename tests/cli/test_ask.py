"""`branchwork ask` and `branchwork tell`."""

import json

import pytest

from branchwork import api

CREATE = (
    "ask",
    "lab",
    "--param",
    "heat=uniform(20,80)",
    "--param",
    "salt=choice(NaCl,KCl)",
    "--goal",
    "minimize",
)


def test_a_study_is_created_asked_and_told_from_the_shell(branchwork):
    status, printed, _ = branchwork(*CREATE)
    trial = json.loads(printed)
    assert (status, trial["id"], sorted(trial), sorted(trial["params"])) == (
        0,
        "e0001",
        ["id", "params", "seed"],
        ["heat", "salt"],
    )
    assert [
        json.loads(branchwork(*words)[1])["id"]
        for words in (CREATE, ("ask", "lab"), ("ask", "lab", "--json"))
    ] == [
        "e0002",
        "e0003",
        "e0004",
    ]
    assert branchwork("tell", "lab", "e0001", "-0.5", "--metric", "ph=7.2")[::2] == (
        0,
        "Recorded e0001. The best is e0001, with -0.5.\n",
    )
    for words in (("e0002", "[1, 2]"), ("e0003", "--failed"), ("e0004", "--give-up")):
        assert branchwork("tell", "lab", *words)[0] == 0
    assert branchwork("tell", "lab", "--add", "heat=50", "--add", "salt=KCl", "-1e-1")[0] == 0

    rows = api.ledger("lab").to_pylist()
    assert [(row["id"], row["score"], row["metrics.ph"]) for row in rows] == [
        ("e0001", -0.5, 7.2),
        ("e0002", 1.5, None),
        ("e0003", None, None),
        ("e0005", -0.1, None),
    ]
    assert "3 scored, 1 failed, 1 given up" in branchwork("status", "lab")[1]
    shown = branchwork("ledger", "lab")[1]
    assert ("new best" in shown, "rejected" in shown, "trace" in shown) == (True, False, False)


def test_a_file_gives_the_keys(branchwork, tmp_path):
    (tmp_path / "lab.yaml").write_text(
        "space: {x: {low: 0, high: 1}}\nstart: [{x: 0.25}]\nbudget: {experiments: 1}"
    )
    assert json.loads(branchwork("ask", "lab", "--file", "lab.yaml")[1])["params"] == {"x": 0.25}
    assert branchwork("ask", "lab") == (2, "", "error: lab has spent its budget of 1 experiment\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("tell", "lab", "e0001", "0,5"), "neither a number"),
        (("tell", "lab", "e0001"), "one of SCORE"),
        (("tell", "lab", "e0001", "1", "--failed"), "one of SCORE"),
        (("tell", "lab", "e0001", "--faild"), "no option --faild"),
        (("tell", "lab", "e0001", "1", "--metric", "ph"), "NAME=NUMBER"),
        (("tell", "lab", "e0002", "1"), "no experiment 'e0002'"),
        (("tell", "lab", "1", "--add", "heat=99", "--add", "salt=KCl"), "heat: "),
        (("tell", "lob", "e0001", "1"), "did you mean 'lab'"),
        (("ask", "other"), "there is no study 'other'"),
        (("ask", "other", "--param", "x=0..1"), "NAME=RANGE"),
        (("ask", "lab", "--goal", "maximize"), "goal was 'minimize'"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(branchwork, words, cause):
    branchwork(*CREATE)
    status, printed, said = branchwork(*words)
    assert (status, printed, cause in said) == (2, "", True)
    assert api.status("lab").in_flight == ("e0001",)
