import pytest

from branchwork.agents import Context, Sequential
from branchwork.errors import UserError

SPACE = {"layers": {"low": 1, "high": 2, "type": "int", "per": "trace"}, "lr": {"low": 0, "high": 1}}


def pairs(agent, n, **context):
    return [(x["layers"], x["lr"]) for x in agent.ask(n, Context(**context))[1]]


def test_a_list_comes_in_order_with_its_repeats_and_then_ends():
    points = [{"layers": 1, "lr": 0.5}, {"layers": 2, "lr": 0.1}, {"layers": 1, "lr": 0.5}]
    assert Sequential(SPACE, points=points).ask(5)[1] == points


def test_a_grid_fills_in_integers_and_gives_the_roots_different_trace_values():
    assert pairs(Sequential(SPACE, grid={"lr": [0.1, 0.2]}), 5) == [(1, 0.1), (2, 0.1), (1, 0.2), (2, 0.2)]


def test_a_trace_takes_its_own_part_of_the_grid_less_what_was_told(caplog):
    agent = Sequential(SPACE, grid={"lr": [0.1, 0.2, 0.3]})
    agent.tell({"layers": 2, "lr": 0.2}, 1)
    assert pairs(agent, 5, fixed={"layers": 2}) == [(2, 0.1), (2, 0.3)]
    assert "and 3 for others" in caplog.text


def test_a_listed_point_that_suits_no_trace_takes_the_traces_values():
    agent = Sequential(SPACE, points=[{"layers": 1, "lr": 0.1}, {"layers": 2, "lr": 0.2}])
    assert pairs(agent, 5, fixed={"layers": 2}) == [(2, 0.2), (2, 0.1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "grid: lr: list the values"),
        ({"grid": {"lr": []}}, "grid: lr: list the values"),
        ({"grid": {"lr": [2]}}, "grid: lr: 2 is outside"),
        ({"grid": {"lrs": [1]}}, "did you mean 'lr'"),
        ({"points": [{"layers": 1}]}, "point 1: lr: no value"),
        ({"points": []}, "points is empty"),
        ({"points": [], "grid": {}}, "either points or grid"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        Sequential(SPACE, **options)


def test_a_grid_takes_every_step_and_leaves_out_what_is_inactive():
    space = {
        "decay": {"low": 0, "high": 0.2, "step": 0.1, "when": {"optimizer": "sgd"}},
        "optimizer": {"choices": ["adam", "sgd"], "per": "trace"},
    }
    with_decay = [{"decay": decay, "optimizer": "sgd"} for decay in (0, 0.1, 0.2)]
    assert Sequential(space).ask(9)[1] == [{"optimizer": "adam"}, *with_decay]


def test_a_listed_point_takes_the_default_of_a_parameter_that_was_added():
    agent = Sequential(SPACE | {"n": {"choices": [1, 2], "default": 2}}, points=[{"layers": 1, "lr": 0.5}])
    assert agent.ask(1)[1] == [{"layers": 1, "lr": 0.5, "n": 2}]
