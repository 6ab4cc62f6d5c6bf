import math
import random
from itertools import combinations

import numpy as np
import pytest
import scipy.linalg  # noqa: F401 (so that its BLAS is among those whose threads are counted)
from threadpoolctl import threadpool_info, threadpool_limits

from branchwork.agents import GP, Auto, Context, Parent, Random, Sobol

SQUARE = {"a": {"low": 0, "high": 1}, "b": {"low": 0, "high": 1}}


def bowl(x):
    return (x["a"] - 0.3) ** 2 + (x["b"] - 0.6) ** 2


def primed(score, count, space=SQUARE, **options):
    agent = GP(space, **options)
    for x in Sobol(space, seed=9).ask(count)[1]:
        agent.tell(x, score(x))
    return agent


def step(agent, score, n=1):
    points = agent.ask(n)[1]
    for x in points:
        agent.tell(x, score(x))
    return points


def test_it_finds_the_best_of_log_integer_and_categorical_params():
    space = {
        "lr": {"low": 1e-5, "high": 1, "log": True},
        "layers": {"low": 1, "high": 6, "type": "int"},
        "kind": {"choices": ["a", "b", "c"]},
    }

    def loss(x):
        return (math.log10(x["lr"]) + 3) ** 2 + (x["layers"] - 4) ** 2 / 2 + 2 * (x["kind"] != "b")

    agent = GP(space, goal="minimize")
    for _ in range(12):
        step(agent, loss, 2)
    report = agent.report()
    assert (report["favourite.layers"], report["favourite.kind"]) == (4, "b")
    assert report["y"] < 0.05


def test_a_batch_is_spread_out():
    points = primed(lambda x: math.sin(9 * x["a"]) * math.cos(7 * x["b"]), 8).ask(4)[1]
    assert min(math.dist(p.values(), q.values()) for p, q in combinations(points, 2)) > 0.03


def test_an_ask_shows_its_acquisition_and_which_parameter_matters():
    [document], _ = primed(lambda x: math.sin(6 * x["a"]), 16).ask(1)
    assert math.isfinite(document["acquisition"])
    assert document["lengthscale"]["a"] * 3 < document["lengthscale"]["b"]


@pytest.mark.parametrize("failure", [None, math.nan, math.inf])
def test_it_stays_out_of_a_failing_quarter_that_the_scores_lead_into(failure):
    def score(x):
        return failure if x["a"] > 0.75 else x["a"] - (x["b"] - 0.5) ** 2

    points = primed(score, 16).ask(3)[1]
    assert all(x["a"] <= 0.75 for x in points)
    assert points[0]["a"] > 0.6


@pytest.mark.parametrize("outlier", [1e6, 1.7e308])
def test_one_diverged_run_does_not_hide_the_rest(outlier):
    agent = primed(bowl, 16, goal="minimize")
    agent.tell({"a": 0.99, "b": 0.99}, outlier)
    assert min(bowl(step(agent, bowl)[0]) for _ in range(4)) < 0.02


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_scores_unit_does_not_matter(scale):
    [plain], [scaled] = (primed(lambda x, k=k: -k * bowl(x), 10).ask(1)[1] for k in (1, scale))
    assert scaled == pytest.approx(plain, abs=0.02)


def test_it_tells_noisy_scores_from_exact_ones():
    noise = random.Random(0)
    assert primed(lambda x: noise.gauss(-bowl(x), 0.1), 48).report()["noise"] > 0.15
    assert primed(lambda x: -bowl(x), 32).report()["noise"] < 0.05


def test_constant_scores_keep_it_filling_the_space():
    agent = GP(SQUARE)
    assert [step(agent, lambda x: 1.0)[0] for _ in range(12)] == Sobol(SQUARE).ask(12)[1]


def test_with_inheritance_it_follows_the_gain_and_not_the_score():
    """Deep children score highest whatever their rate, and the best rate falls with depth."""
    space = {"lr": {"low": 1e-5, "high": 1, "log": True}}
    agent = GP(space)
    for i, x in enumerate(Random(space).ask(48)[1]):
        parent = Parent(id=str(i), score=10.0 * (i % 4), depth=i % 4)
        gain = math.exp(-((math.log10(x["lr"]) + 1 + parent.depth) ** 2))
        agent.tell(x, parent.score + gain, Context(parent=parent))
    for depth in (0, 3):
        context = Context(parent=Parent(id="new", score=10.0 * depth, depth=depth), pending=())
        [x] = agent.ask(1, context)[1]
        assert math.log10(x["lr"]) == pytest.approx(-1 - depth, abs=0.5)


def test_a_long_history_is_cut_to_the_best_and_the_newest(monkeypatch):
    monkeypatch.setattr("branchwork.agents.gp.agent.MOST", 10)
    agent = GP(SQUARE, goal="minimize")
    for x in sorted(Sobol(SQUARE).ask(40)[1], key=bowl):
        agent.tell(x, bowl(x))
    report = agent.report()
    assert {name: report[f"favourite.{name}"] for name in SQUARE} == report["x"]


@pytest.mark.parametrize("cls", [GP, Auto])
def test_it_leaves_global_state_alone(cls):
    def state():
        threads = [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]
        return random.getstate(), str(np.random.get_state()), threads

    agent = cls(SQUARE)
    for x in Sobol(SQUARE, seed=9).ask(10)[1]:
        agent.tell(x, None if x["a"] > 0.8 else bowl(x))
    with threadpool_limits(2, "blas"):
        before = state()
        agent.ask(2)
        assert state() == before


def test_once_it_is_sure_of_the_end_of_a_range_it_explores():
    agent = GP({"width": {"low": 16, "high": 512, "log": True}}, goal="minimize")
    tried = [step(agent, lambda x: x["width"])[0]["width"] for _ in range(12)]
    assert 1 <= sum(width < 16.5 for width in tried) <= 3


@pytest.mark.parametrize(("broken", "modelled"), [("log_likelihood", True), ("inverse_factor", False)])
def test_a_fit_that_fails_keeps_its_start_and_a_model_that_fails_gives_way(monkeypatch, broken, modelled):
    def fail(*args, **kwargs):
        raise np.linalg.LinAlgError("Matrix is not positive definite")

    monkeypatch.setattr(f"branchwork.agents.gp.process.{broken}", fail)
    [document], _ = primed(bowl, 8).ask(1)
    assert (document["acquisition"] is not None) == modelled


def test_stopped_experiments_are_no_hazard_though_they_lack_the_metrics():
    agent = GP(SQUARE, constraints={"ms": {"max": 5}})
    for x in Sobol(SQUARE).ask(12)[1]:
        agent.tell(x, x["a"], Context(stopped=True) if x["a"] > 0.5 else Context(metrics={"ms": 1 + x["b"]}))
    [document], [x] = agent.ask(1)
    assert (document["success"], x["a"] > 0.9) == (1, True)


def test_it_learns_from_points_outside_a_narrowed_range():
    agent = GP({"a": {"low": 0.4, "high": 0.6}})
    for a in (0.1, 0.2, 0.3, 0.35, 0.65, 0.7, 0.8, 0.9):
        agent.tell({"a": a}, -((a - 0.55) ** 2), Context(outside=True))
    assert agent.ask(1)[1][0]["a"] == pytest.approx(0.53, abs=0.04)
