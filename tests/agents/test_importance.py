import math
import random

import pytest
from pydantic import TypeAdapter

from branchwork.agents import Random
from branchwork.agents.importance import importance_of, rank_parameters
from branchwork.config.space import Space
from support.advising import Trial, campaign

SPACE = TypeAdapter(Space).validate_python(
    {
        "idle": {"low": 0, "high": 1},
        "lr": {"low": 1e-5, "high": 1, "log": True},
        "optimizer": {"choices": ["adam", "sgd"]},
        "momentum": {"low": 0, "high": 1, "when": {"optimizer": "sgd"}},
        "constant": {"choices": [1]},
    }
)


def ranked(score, count, seed=0):
    points = Random(SPACE, seed=seed).ask(count)[1]
    return rank_parameters(SPACE, points, [score(x) for x in points])


def clear(importance):
    return [each.name for each in importance.parameters if each.clear]


@pytest.mark.parametrize(
    ("score", "count", "names"),
    [
        (lambda x: (math.log10(x["lr"]) + 2.5) ** 2, 20, ["lr"]),
        (lambda x: 1e300 if x["lr"] > 0.3 else 2 * (x["optimizer"] == "sgd") + x["lr"] ** 0.1, 60, None),
        (lambda x: x.get("momentum", 0.5), 60, ["momentum"]),
        (lambda x: (math.log10(x["lr"]) + 2.5) * (1 if x["optimizer"] == "sgd" else -1), 80, None),
    ],
    ids=["a valley", "diverged runs", "a conditional parameter", "an interaction alone"],
)
def test_it_finds_the_parameters_that_matter_and_no_other(score, count, names):
    found = ranked(score, count)
    assert sorted(clear(found)) == (names or ["lr", "optimizer"])
    assert found.parameters[0].share > 0.3
    assert (found.reason, len(found.parameters)) == (None, 4)


@pytest.mark.parametrize("count", [12, 40])
def test_pure_noise_is_seldom_given_a_cause(count):
    """At the promised 5%, more than 10 of 100 has a chance of 1%."""
    noise = random.Random(0)
    found = [ranked(lambda _: noise.gauss(0, 1), count, seed) for seed in range(100)]
    assert sum(each.reason is None for each in found) <= 10


@pytest.mark.parametrize(
    ("score", "count", "reason"), [(lambda x: x["lr"], 9, "too few"), (lambda x: 1, 30, "the same score")]
)
def test_it_says_when_the_data_cannot_tell(score, count, reason):
    found = ranked(score, count)
    assert (found.parameters, reason in found.reason) == ([], True)


def test_what_a_child_inherits_is_not_credited_to_a_parameter(folder_store):
    """`activation` follows the list, and so the depth, but only `lr` adds to the score."""
    rates = random.Random(0)
    points = [{"lr": rates.uniform(0.01, 1), "activation": "relu" if i < 24 else "tanh"} for i in range(48)]
    trial = Trial(
        folder_store,
        lambda params, parent: params["lr"] + (parent.result.score if parent else 0),
        agent={"kind": "sequential", "points": points},
        search={"traces": 3, "merge": 0},
    )
    assert clear(importance_of(trial.run(48).history)) == ["lr"]


def test_earlier_experiments_count_with_the_default_of_an_added_parameter(folder_store):
    trial = Trial(folder_store, lambda params, _: params.get("width", 0), search={"inherit": False}).run(20)
    width = {"low": 0, "high": 1, "default": 0}
    space = trial.history.campaign.space | {"width": width}
    trial.open(campaign(space=space, search={"inherit": False}))
    assert clear(importance_of(trial.run(6).history)) == ["width"]
