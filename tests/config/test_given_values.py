"""A value reaches the user's code as it was given, or is refused."""

import datetime
import enum
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from branchwork import api
from branchwork.api.session import campaign_from
from branchwork.config.loading import parse_campaign
from branchwork.errors import UserError

BASE = {"name": "c", "workload": "function", "budget": {"experiments": 1}}
ALTERED = [
    {0: 1, 1: 5},
    [{"a": {None: 1}}],
    (64, 32),
    {"a", "b"},
    b"raw",
    np.ones(2),
    np.datetime64("2026-01-31"),
    Path("data"),
    enum.IntEnum("Level", "LOW").LOW,
    Counter("ab"),
    datetime.date(2026, 1, 31),
    "\udc80",
]


@pytest.mark.parametrize("value", ALTERED, ids=lambda value: type(value).__name__)
def test_a_value_that_json_would_alter_is_refused_with_its_place(value):
    places = {
        "space.x.choices": {"space": {"x": {"choices": [value]}}},
        "start.x": {"space": {"x": {"choices": [1]}}, "start": [{"x": value}]},
        "workload.option": {"workload": {"kind": "mine:Mine", "option": value}},
    }
    for place, keys in places.items():
        with pytest.raises(UserError, match=f"^{place}: .*(arrive|stored)"):
            campaign_from(BASE | keys)


def test_a_script_takes_tuples_and_paths_and_any_collection_holds_choices():
    workload = {"kind": "command", "run": ("sh", Path("go.sh"))}
    space = {"a": {"choices": (Path("p"), (1, 2))}, "b": {"choices": np.arange(2)}}
    campaign = campaign_from(BASE | {"workload": workload, "space": space})
    assert [each.choices for each in campaign.space.values()] == [("p", [1, 2]), (0, 1)]


def test_true_does_not_stand_for_1_at_any_depth():
    with pytest.raises(UserError, match="is not one of"):
        campaign_from(BASE | {"space": {"x": {"choices": [[1]]}}, "start": [{"x": [True]}]})


@pytest.mark.parametrize(
    ("choice", "cause"),
    [("{0: 1}", r"choices\.0: the key 0 should be text"), ("[.nan]", r"choices\.0\.0: should be a finite")],
)
def test_a_file_is_told_which_value_is_wrong(choice, cause):
    text = f"{{name: c, workload: w, budget: {{experiments: 1}}, space: {{x: {{choices: [{choice}]}}}}}}"
    with pytest.raises(UserError, match=cause):
        parse_campaign(text.encode(), "file")


def test_json_values_keep_their_type_and_order_through_the_store_and_a_model(tmp_path):
    choices = [1, 1.0, True, "1", None, 2**70 + 1, [1], [True], {"b": 1.0, "a": 2}]
    study = api.study("s", {"x": {"choices": choices}}, agent={"kind": "tpe", "warmup": 2}, store=tmp_path)
    for choice in choices[:4]:
        study.add({"x": choice}, 0)
    seen = {repr(api.study("s", store=tmp_path).ask().params["x"]) for _ in choices[4:]}
    assert seen <= set(map(repr, choices))


def test_a_run_takes_up_a_choice_of_another_type_and_its_table_holds_large_integers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for total, choice in enumerate((2**70, float(2**70)), 1):
        space = {"x": {"choices": [choice]}, "y": {"low": 0, "high": 1}}
        api.optimize(lambda params: params["y"], space, name="c", experiments=total, confirm=0)
    assert api.ledger("c")["params.x"].to_pylist() == [repr(2**70), repr(float(2**70))]
