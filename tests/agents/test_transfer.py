"""The default agent learns from earlier campaigns."""

import math

import numpy as np
import pytest

from branchwork.agents import Auto, Context, Pending, Recorder, Sobol
from branchwork.agents.allowed import Allowed
from branchwork.agents.earlier import Earlier
from branchwork.agents.gp.encoding import Encoding
from branchwork.agents.transfer import BEST, OTHERS, EarlierModels
from branchwork.config.where import Where

SPACE = {
    "lr": {"low": 1e-5, "high": 1, "log": True},
    "dropout": {"low": 0, "high": 1},
    "optimizer": {"choices": ["adam", "sgd"]},
    "momentum": {"low": 0, "high": 1, "when": {"optimizer": "sgd"}},
}


def score(x, best_lr=1e-3):
    misses = math.log10(x["lr"] / best_lr) / 2, 2 * (x.get("dropout", 0.2) - 0.2)
    return -math.hypot(*misses) - (x.get("optimizer") == "adam")


def checked(space):
    return Sobol(space)._space


def campaign(name="before", merit=score, space=SPACE, count=40, seed=1):
    points = Sobol(space, seed=seed).ask(count)[1]
    return Earlier(name, checked(space), points, [merit(x) for x in points])


def learner(*earlier, space=SPACE, **options):
    agent = Auto(space, **options)
    agent.learn_from(earlier)
    return agent


def run(agent, count, function=score):
    tried = []
    for _ in range(count):
        [x] = agent.ask(1)[1]
        agent.tell(x, function(x))
        tried.append(x)
    return tried


def best_of(earlier):
    return earlier.points[int(np.argmax(earlier.merits))]


def test_the_first_point_is_the_best_of_the_only_earlier_campaign_and_the_search_improves_on_it():
    earlier = campaign()
    tried = run(learner(earlier), 10)
    assert tried[0] == best_of(earlier)
    assert max(map(score, tried)) > max(earlier.merits) > max(map(score, run(Auto(SPACE), 7)))


def test_campaigns_with_different_optima_each_get_one_of_the_first_points():
    low, high = (campaign(str(lr), lambda x, lr=lr: score(x, lr), count=64) for lr in (1e-4, 0.1))
    rates = sorted(math.log10(x["lr"]) for x in learner(low, high).ask(4)[1])
    assert [rates[0], rates[-1]] == pytest.approx([-4, -1], abs=0.5)


def test_the_scale_of_the_earlier_scores_and_the_goal_make_no_difference():
    scaled = learner(campaign(merit=lambda x: 1024 * score(x)), goal="minimize")
    assert run(scaled, 7, lambda x: -score(x)) == run(learner(campaign()), 7)


def test_the_weight_of_a_campaign_falls_as_it_proves_wrong():
    other = campaign("other", lambda x: x["lr"], seed=2)
    agent = Recorder(learner(campaign("same"), other), SPACE)
    before = agent.report()["weight"]
    run(agent, 4)
    after = agent.report()["weight"]
    assert before["same"] == before["other"] > 0
    assert after["same"] > before["same"] > 2 * abs(after["other"])
    agreement = agent.report()["agreement"]
    assert agreement["same"] > 0.9 > 0.5 > agreement["other"]


def test_a_campaign_with_reversed_scores_gets_a_negative_weight_and_is_followed_in_reverse():
    agent = learner(campaign(merit=lambda x: -score(x)))
    first, _, _, fourth, *_ = map(score, run(agent, 10))
    assert first < -2 < -0.4 < fourth
    assert agent.report()["weight"]["before"] < 0
    assert agent.report()["agreement"]["before"] < -0.7


@pytest.mark.parametrize(
    "space",
    [
        {"lr": {"low": 1e-9, "high": 100, "log": True}},
        {"lr": {"low": 1e-4, "high": 0.01}},
        {"lr": {"choices": [1e-5, 1e-4, 1e-3, 0.01, 0.1]}, "dropout": {"choices": [0.2, 0.9]}},
        {"lr": SPACE["lr"], "width": {"low": 1, "high": 9, "type": "int"}},
        {"lr": SPACE["lr"], "optimizer": {"choices": ["lion", "adam", None]}},
        {"lr": SPACE["lr"], "dropout": {"choices": ["off", "on"]}, "optimizer": {"low": 0, "high": 1}},
    ],
    ids=["wider", "linear", "choices", "other-parameter", "other-choices", "other-kinds"],
)
@pytest.mark.parametrize("is_earlier", [True, False])
def test_spaces_need_only_overlap(space, is_earlier):
    then, now = (space, SPACE) if is_earlier else (SPACE, space)

    def by_rate(x):
        return score({"lr": x["lr"]})

    agent = Recorder(learner(campaign(merit=by_rate, space=then, count=32), space=now), now)
    assert by_rate(run(agent, 6, by_rate)[0]) > -0.15


def test_predictions_are_for_the_same_values_on_another_scale():
    earlier = campaign(merit=lambda x: -abs(x["lr"] - 0.3), space={"lr": {"low": -1, "high": 1}})
    encoding = Encoding(checked(SPACE), [])
    rates = [1e-4, 0.1, 0.2, 0.3, 0.4, 0.9]
    [predicted] = EarlierModels(encoding, [earlier]).predictions(
        encoding.positions([{"lr": r} for r in rates])
    )
    assert rates[predicted.argmax()] == 0.3


def test_a_best_point_outside_the_range_is_moved_to_its_edge():
    agent = learner(campaign(space={"lr": SPACE["lr"]}), space={"lr": {"low": 0.1, "high": 0.5}})
    assert agent.ask(1)[1] == [{"lr": 0.1}]


@pytest.mark.parametrize(
    "earlier",
    [
        campaign(count=0),
        campaign(count=1),
        campaign(merit=lambda x: 1.0),
        campaign(merit=lambda x: None),
        campaign(merit=lambda x: 1e301 * (1 + x["dropout"])),
        campaign(merit=lambda x: x["depth"], space={"depth": {"low": 0, "high": 1}}),
        campaign(merit=lambda x: x["lr"] == "a", space={"lr": {"choices": ["a", "b"]}}, count=2),
    ],
    ids=["empty", "one", "constant", "failed", "huge", "no-shared-name", "no-shared-value"],
)
def test_a_campaign_that_says_nothing_changes_nothing(earlier):
    agent = learner(earlier)
    assert run(agent, 8) == run(Auto(SPACE), 8)
    assert agent.report()["weight"] == {"before": 0}
    assert agent.report()["agreement"] == {"before": None}


def test_an_empty_space_learns_nothing():
    assert learner(campaign(), space={}).ask(1)[1] == [{}]


def test_failures_alone_show_where_not_to_start():
    first, second = learner(campaign(merit=lambda x: None if x["lr"] > 1e-4 else 1.0)).ask(2)[1]
    assert max(first["lr"], second["lr"]) <= 1e-4


def test_a_long_campaign_is_modelled_by_a_bounded_part_that_has_its_best_point():
    earlier = campaign(count=1000)
    agent = learner(earlier)
    [(overlap, _)] = agent._earlier._models
    assert len(overlap.features) == BEST + OTHERS
    assert score(agent.ask(1)[1][0]) >= sorted(earlier.merits)[-3]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_new_agent_with_the_same_history_proposes_the_same_point(sign):
    earlier = [campaign(str(seed), lambda x: sign * score(x), count=12, seed=seed) for seed in (1, 2)]
    agent, told, flying = learner(*earlier), [], []
    while len(told) < 8:
        context = Context(pending=[Pending(x=x) for x in flying])
        flying += agent.ask(1, context)[1]
        new = learner(*earlier)
        for observation in told:
            new.tell(*observation)
        assert new.ask(1, context)[1] == flying[-1:]
        if len(flying) == 2:
            x = flying.pop(0)
            agent.tell(x, y := None if len(told) == 1 else score(x))
            agent.report()
            told.append((x, y))


@pytest.mark.parametrize(
    ("options", "context"),
    [({}, Context(inherits=True)), ({"constraints": {"ms": {"max": 4}}}, Context())],
    ids=["children-inherit", "constraints"],
)
def test_the_first_roots_are_guided_where_another_search_follows(options, context):
    earlier = campaign()
    points = learner(earlier, **options).ask(20, context)[1]
    assert points[0] == best_of(earlier)
    assert sum(x in earlier.points for x in points[:6]) == 4
    assert len({str(x) for x in points}) == 20


def test_guided_points_keep_fixed_values_and_the_where():
    agent, space = learner(campaign()), checked(SPACE)
    agent.restrict(Allowed(space, Where(("lr > 0.01",), space)))
    for _ in range(7):
        [x] = agent.ask(1, Context(fixed={"dropout": 0.5}))[1]
        agent.tell(x, score(x))
        assert x["dropout"] == 0.5
        assert x["lr"] > 0.01
