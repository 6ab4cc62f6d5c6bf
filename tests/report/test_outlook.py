import pytest

from branchwork.config.campaign import Campaign
from branchwork.report.outlook import more_budget_text, time_left_text
from branchwork.study.more_budget import MoreBudget
from branchwork.study.time_left import TimeLeft

SCRIPT = {"kind": "script", "run": ["sh"], "metric": "acc"}


@pytest.mark.parametrize(
    ("least", "most", "text"),
    [
        (0.2, 0.2, "about 1s"),
        (203, 204, "about 3m20s"),
        (1501, 1790, "25m to 30m"),
        (None, 16111, "at most about 4h30m"),
    ],
)
def test_the_time_left_is_rounded(least, most, text):
    assert time_left_text(TimeLeft(least, most)) == text


@pytest.mark.parametrize(
    ("workload", "budget", "how"),
    [
        (SCRIPT, {"experiments": 20}, "run it again with --experiments 40"),
        (SCRIPT, {"time": "45m"}, "run it again with budget: {time: 1h30m} (--time 1h30m in tune)"),
        (SCRIPT, {"experiments": 2, "cost": 1.5}, "run it again with budget: {experiments: 4, cost: 3.0}"),
        ("function", {"experiments": 20}, "call it again with name='a', experiments=40"),
        ("function", {"steps": 500}, "call it again with name='a', steps=1000"),
        ("function", {"time": "1m"}, "call it again with name='a', budget={'time': '2m'}"),
    ],
)
def test_the_advice_says_how_to_double_the_budget(workload, budget, how):
    campaign = Campaign.model_validate({"name": "a", "workload": workload, "budget": budget})
    text = more_budget_text(campaign, MoreBudget(helps=True, reason="it improves"))
    assert text == f"more budget is likely to help, since it improves; to double it, {how}"


def test_a_budget_of_steps_that_one_training_overran_is_doubled_from_what_was_spent():
    campaign = Campaign.model_validate({"name": "a", "workload": SCRIPT, "budget": {"steps": 10}})
    assert more_budget_text(campaign, MoreBudget(helps=None, reason="x"), 21).endswith("--steps 42")


def test_a_wider_range_is_advised_where_more_budget_is_not():
    campaign = Campaign.model_validate({"name": "a", "workload": "function", "budget": {"experiments": 2}})
    assert more_budget_text(campaign, MoreBudget(helps=False, reason="x", at_range_end={"lr": "high"})) == (
        "more budget is unlikely to help much, since x; "
        "the best settings lie at the high end of lr, so a wider range may help"
    )
