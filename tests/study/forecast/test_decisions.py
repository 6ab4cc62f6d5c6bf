"""The `model` rule of `search.stop`, through the campaign's real loop."""

import math

import numpy as np
import pytest

from branchwork import api
from branchwork.errors import StudyExhausted, UserError
from branchwork.report.wording import stop_text
from branchwork.study.forecast import forecaster
from support.simulated_curves import simulate

SPACE = {"x": {"low": 0, "high": 1}, "y": {"low": 0, "high": 1}}
T = np.arange(1, 21) / 20


def quality(params):
    return math.exp(-6 * (params["x"] - 0.3) ** 2 - 3 * (params["y"] - 0.7) ** 2)


def plain(params):
    return (quality(params) * -np.expm1(-12 * T)).tolist()


def run(curve_of=plain, trainings=8, **keys):
    return simulate(curve_of, keys.pop("space", SPACE), **{"budget": {"steps": 20 * trainings}} | keys)


def listed(*xs):
    return {"kind": "sequential", "points": [{"x": x, "y": 0.7} for x in xs]}


@pytest.mark.parametrize("slots", [1, 3])
def test_a_budget_of_steps_goes_further_with_the_default_rule(slots):
    history, trainings = run(slots=slots)
    without = run(slots=slots, search={"stop": "none"}).history

    assert 140 < sum(each.epochs for each in trainings) == history.usage.steps <= 160
    assert len(trainings) > 2 * len(without.experiments) == 16
    assert history.best.score > max(without.best.score, 0.97)


def test_minimizing_decides_as_maximizing_does():
    up = run(lambda params: [value - 2 for value in plain(params)], 5).trainings
    down = run(lambda params: [2 - value for value in plain(params)], 5, goal="minimize").trainings

    assert [(each.request.params, each.epochs) for each in up] == [(e.request.params, e.epochs) for e in down]


def test_nothing_is_stopped_unasked_under_a_budget_of_experiments():
    assert not run(budget={"experiments": 10}).history.stops


def test_a_budget_of_time_stops_runs_and_none_of_them_only_for_now():
    stops = run(budget={"time": "200s"}).history.stops.values()

    assert len(stops) > 3
    assert not any(stop.for_now for stop in stops)


def test_where_the_budget_has_no_other_use_only_hopeless_runs_are_stopped():
    stops = run(budget={"experiments": 12}, search={"stop": "model"}, agent="sobol").history.stops.values()

    assert stops
    assert max(stop.chance for stop in stops) < 0.01


@pytest.mark.parametrize(
    "shape",
    [
        lambda q: np.where(T > 0.8, q, 0.2 * (1 - q) * T),
        lambda q: np.where(T < 1, 0.1, q),
        lambda q: q * T**3 + 0.75 * (1 - q) * (1 - T**3) * -np.expm1(-20 * T),
    ],
    ids=["a late jump", "flat", "reversed"],
)
def test_it_waits_where_early_points_mislead(shape):
    def curve_of(params):
        return shape(quality(params)).tolist()

    history, trainings = run(curve_of)

    assert history.best.score == max(each.curve[-1] for each in trainings)
    assert history.best.score >= run(curve_of, search={"stop": "none"}).history.best.score


def test_a_slow_starter_that_still_rises_is_not_stopped():
    curves = {0.1: 0.5 * -np.expm1(-40 * T), 0.2: 0.6 * -np.expm1(-40 * T), 0.3: 0.9 * T}

    history, _ = run(lambda params: curves[params["x"]].tolist(), 10, agent=listed(*curves))

    assert (history.best.id, history.best.score) == ("e0003", 0.9)


def test_the_best_of_a_list_is_taken_up_again_and_wins():
    history, trainings = run(trainings=12, agent=listed(0.9, 0.7, 0.3, 0.8, 0.05, 1.0))

    assert history.stops["e0003"].for_now
    assert ", for now, until more have been tried; its chance" in stop_text(history.stops["e0003"])
    assert history.best.proposal.continues == "e0003"
    assert sum(each.epochs for each in trainings) < 6 * 20


def test_a_run_that_diverges_is_stopped_and_one_with_a_gap_is_not():
    def curve_of(params):
        gap = {0.6: range(2, 20), 0.3: range(2, 4)}.get(params["x"], ())
        return [math.nan if epoch in gap else value for epoch, value in enumerate(plain(params))]

    history, _ = run(curve_of, agent=listed(0.7, 0.5, 0.6, 0.3), budget={"time": "1h"})

    assert stop_text(history.stops["e0003"]) == "at step 6 with NaN, since it has diverged"
    assert history.best.id == "e0004"


def test_proposals_keep_away_from_params_that_fail():
    history, _ = run(lambda params: [0.1, 0.2, math.nan] if params["y"] > 0.8 else plain(params), 12)

    later = list(history.experiments.values())[7:]
    assert sum(each.result.status == "failed" for each in later) < len(later) / 4
    assert history.best.score > 0.97


@pytest.mark.parametrize("seed", range(12))
def test_any_curves_end_within_the_budget_with_a_winner(seed):
    scale, rng = [1e-300, 1, 1e99, 0][seed % 4], np.random.default_rng(seed)
    space = SPACE | {"kind": {"choices": ["a", "b"]}, "z": {"low": 1, "high": 3, "when": {"kind": "a"}}}

    def curve_of(params):
        curve = np.array(plain(params)[: rng.integers(1, 21) if seed % 3 == 0 else 20]) - seed % 2
        curve[:-1][rng.random(len(curve) - 1) < 0.1] = rng.choice([np.nan, np.inf, 1e-9 if seed < 6 else -3])
        return [scale * value for value in curve.tolist()]

    history, _ = run(curve_of, 6, space=space, slots=1 + seed % 2, seed=seed)

    assert history.best.score is not None
    assert history.usage.steps <= 120 + seed % 2
    assert all(math.isfinite(stop.expected or 0) for stop in history.stops.values())


def test_a_study_that_is_opened_anew_for_each_trial_decides_the_same(tmp_path):
    def trials(store, reopens):
        study, seen = None, []
        while True:
            if reopens or study is None:
                study = api.study("s", SPACE, store=tmp_path / store, budget={"steps": 100})
            try:
                trial = study.ask()
            except StudyExhausted:
                return seen
            for epoch, value in enumerate(plain(trial.params), 1):
                trial.report(epoch, acc=value)
                if trial.should_stop():
                    break
            study.tell(trial, value)
            seen.append((trial.params, epoch))

    once = trials("once", reopens=False)

    assert len(once) > 8
    assert trials("anew", reopens=True) == once


def test_the_model_is_refused_beside_objectives(tmp_path):
    with pytest.raises(UserError, match="with objectives, use asha or median"):
        api.study("s", SPACE, store=tmp_path, objectives={"size": "minimize"}, search={"stop": "model"})


@pytest.mark.parametrize("fault", ["raises", "gives NaN"])
def test_a_model_that_cannot_be_fitted_stops_nothing_and_the_campaign_goes_on(fault, monkeypatch, caplog):
    class Unsound(forecaster.CurveModel):
        def predict(self, *arguments):
            if fault == "raises":
                raise np.linalg.LinAlgError
            prediction = super().predict(*arguments)
            return prediction._replace(mean=prediction.mean * np.nan)

    monkeypatch.setattr(forecaster, "CurveModel", Unsound)

    history, _ = run()

    assert (len(history.experiments), history.stops) == (8, {})
    assert caplog.text.count("the model cannot be fitted to the curves of accuracy") == 1


def test_no_experiment_is_taken_up_once_the_winner_is_being_confirmed():
    tops = {0.1: [0.2], 0.2: [0.25], 0.3: [0.9, 0.1, 0.15, 0.12], 0.9: [0.5]}  # the third is lucky once

    def curve_of(params):
        top = (own := tops[params["x"]])[0]
        own[:] = own[1:] or own
        return (top * -np.expm1(-12 * T)).tolist()

    keys = {"budget": {"experiments": 20}, "search": {"stop": "model"}, "confirm": 6}
    history, _ = run(curve_of, agent=listed(*tops), **keys)

    assert history.best.score < history.stops["e0004"].expected
    assert len(history.confirmation) == 6
    assert not history.continued
