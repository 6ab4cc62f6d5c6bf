"""What follows from a forecast: which run to stop, and which stopped experiment to take up again.

The constants were chosen on the design tasks of `benchmarks/tuning`, and on its made-up curves.
"""

from statistics import fmean, median

import numpy as np

from branchwork.agents.gp.curves import Prediction
from branchwork.agents.gp.normal import cdf
from branchwork.agents.scaling import Array
from branchwork.config.campaign import Budget
from branchwork.config.space_changes import fits
from branchwork.ledger.events import Stopped
from branchwork.ledger.experiments import by_merit
from branchwork.ledger.history import History
from branchwork.search.budget import (
    has_room,
    has_time,
    is_confirming,
    search_steps_left,
    training_length,
    trainings_left,
)
from branchwork.search.step_budget import steps_to_set_aside
from branchwork.search.step_counts import count_steps
from branchwork.store.progress import Curve, Curves
from branchwork.study.forecast.forecaster import Forecast
from branchwork.study.forecast.reading import Reading

WORTH = 0.3
"""A run is stopped if its expected gain for each further step falls to this share of that at its start."""
GOES_ON, TAKEN_UP = 0.35, 0.5
"""With the first chance to beat the best, a run is not behind. With the second, a stopped one is taken up."""
HOPELESS = 0.01
"""Only below this chance is a run stopped if the budget has no other use, or if it was taken up again."""
DOUBT = 1.5
"""A curve is judged as if noise had lowered it by this many standard deviations."""
TELLING, LATEST_TELLING = 0.7, 0.25
"""Short runs are worth having if they show this share of the scores' variance in that share of the steps."""
SHORT_SHARE = 0.45
"""They then get this share of a budget of steps."""
SLOW_STARTER = 0.1
"""A run is not cut short if its fast rise adds this much to its chance, since it cannot be ranked yet."""
MOST_PAUSED = 8
"""Only this many stopped experiments, the most promising, keep their `resume` folders."""
_CANDIDATES = 256


def stop_by_forecast(
    history: History, clock: float, forecast: Forecast, id: str, position: Array, curves: Curves
) -> Stopped | None:
    """The entry that stops the experiment `id` at the last rung that it has reached, or None if it may go on.

    It is compared with what it promised before it began, so only what its curve has shown can stop it.
    """
    reading = forecast.reading
    curve = curves[reading.metric]
    rung, values = reading.reached(curve) - 1, reading.values(curve)
    step = next(step for step in curve if step >= reading.rungs[rung])
    if curve[step] is None or not _can_judge(forecast, rung):
        return None
    level = _level(history, forecast, rung)
    usual = forecast.predict(position, (values + DOUBT * reading.noise_at(curve))[None])
    now = _with_its_own_pace(forecast, usual, values, curve, step)
    chance = float(_chances(now, level)[0])
    may_wait = rung == _telling_rung(forecast) and chance < _chances(usual, level)[0] + SLOW_STARTER
    if reading.keeps_best and values[rung] > forecast.best:
        chance = 1.0
    is_behind, is_waiting = chance < HOPELESS, False
    if not history.proposals[id].continues and _could_start_another(history, clock, id, curves):
        rest = (1 - reading.rungs[rung] / reading.length) * (1 - _overhead(history, forecast))
        at_start = forecast.predict(position, np.full((1, len(values)), np.nan)).improvement(level)[0]
        is_behind = chance < GOES_ON and now.improvement(level)[0] <= WORTH * at_start * rest
        is_waiting = may_wait and _is_time_for_short_runs(history, clock, forecast)
    if not (is_behind or is_waiting):
        return None
    return Stopped(
        id=id,
        step=step,
        value=curve[step],
        bar=history.merit(forecast.best),
        expected=history.merit(
            forecast.model.unscaled(float(forecast.predict(position, values[None]).mean[0]))
        ),
        chance=chance,
        for_now=not is_behind,
    )


def stop_if_diverged(history: History, reading: Reading, id: str, curve: Curve) -> Stopped | None:
    """The entry that stops a run which has long reported NaN, unless it may have won before that."""
    assert history.best is not None, "there is no reading without a best score"
    merits = (reading.factor * value for value in curve.values() if value is not None)
    may_have_won = reading.keeps_best and max(merits, default=-np.inf) > by_merit(history.best)
    if may_have_won or not reading.has_diverged(curve):
        return None
    return Stopped(id=id, step=next(reversed(curve)), bar=history.best.score, chance=0)


def to_continue(history: History, clock: float, forecast: Forecast, *, has_other_use: bool) -> str | None:
    """The stopped experiment to take up again now, if any.

    Args:
        history: Of a campaign with the `model` rule.
        clock: The seconds that it has run.
        forecast: As it stands now.
        has_other_use: Whether a new experiment could start instead.
    """
    if is_confirming(history):
        return None
    level, expected = _level(history, forecast, -1), forecast.expected
    safety = forecast.safety(forecast.positions)
    gains, chances = safety * expected.improvement(level), safety * _chances(expected, level)
    hopeful = (index for index in np.argsort(-gains, kind="stable") if chances[index] >= 2 * HOPELESS)
    first = next((index for index in hopeful if _may_continue(history, clock, forecast.ids[index])), None)
    if first is None or not _takes_up(history):
        return None
    id: str = forecast.ids[first]
    if not has_other_use:
        return id
    if _is_time_for_short_runs(history, clock, forecast):
        return None
    if not (history.stops[id].for_now or _is_last_training(history, clock)):
        return id if chances[first] > TAKEN_UP else None
    anywhere = np.random.default_rng(history.numbered).random((_CANDIDATES, forecast.positions.shape[1]))
    return id if gains[first] >= forecast.predict(anywhere).improvement(level).max() else None


def not_worth_keeping(history: History, forecast: Forecast) -> set[str]:
    """The paused experiments whose `resume` folders can go."""
    order = np.argsort(-forecast.expected.improvement(forecast.level), kind="stable")
    kept = [id for index in order if (id := forecast.ids[index]) in history.pauses.kept][:MOST_PAUSED]
    return history.pauses.kept - {*kept, *history.continued}


def _with_its_own_pace(
    forecast: Forecast, usual: Prediction, values: Array, curve: Curve, step: float
) -> Prediction:
    """A run that rises faster than any before it did may keep that up, which the model has no way to know."""
    model, reading, rung = forecast.model, forecast.reading, int(np.isfinite(values).sum()) - 1
    if ahead := model.excess_rise(values, rung) * (len(reading.rungs) - rung):
        straight = model.scaled(np.array(reading.straight_on(curve, step)))
        ahead = max(ahead, float(straight - usual.mean[0]) / 2)
    return Prediction(usual.mean + ahead, np.hypot(usual.deviation, ahead))


def _chances(prediction: Prediction, level: float) -> Array:
    return cdf((prediction.mean - level) / prediction.deviation)


def _can_judge(forecast: Forecast, rung: int) -> bool:
    """The first rung shows no rise, so a run is judged there only if there is no other."""
    return (rung > 0 or len(forecast.reading.rungs) == 1) and not forecast.model.says_little(rung)


def _level(history: History, forecast: Forecast, rung: int) -> float:
    """The best merit so far, or the one that is expected of a running experiment which is beyond `rung`."""
    is_beyond = np.isfinite(forecast.values[:, rung + 1])
    is_running = [id in history.in_flight and id not in history.stops for id in forecast.ids]
    if history.campaign.constraints:  # it may yet break one
        return forecast.level
    return float(forecast.merits[is_beyond & is_running].max(initial=forecast.level))


def _could_start_another(history: History, clock: float, id: str, curves: Curves) -> bool:
    """Whether the steps or the time that stopping `id` would save can go to another experiment."""
    budget, usual = history.campaign.budget, history.campaign.repeats * steps_to_set_aside(history)
    if not (budget.steps or budget.time) or history.usage.experiments >= (budget.experiments or np.inf):
        return False
    saved = usual - count_steps(history, id, curves).steps
    return has_time(history, budget, clock) and search_steps_left(history, budget) + saved >= usual


def _overhead(history: History, forecast: Forecast) -> float:
    """Under a budget of time, the share of a training's time that passes before its first step."""
    stopped = [
        history.experiments[id] for id in forecast.ids if id in history.experiments and id in history.stops
    ]
    if not history.campaign.budget.time or not (whole := fmean(history.trainings.durations or [0])):
        return 0
    shares = [
        ((each.ended - each.started) / whole - done) / (1 - done)
        for each in stopped
        if (done := history.stops[each.id].step / forecast.reading.length) <= 0.5
    ]
    return min(max(median(shares or [0]), 0), 0.95)


def _takes_up(history: History) -> bool:
    """A user's strategy alone decides what runs."""
    return ":" not in history.campaign.search.strategy_kind


def _is_last_training(history: History, clock: float) -> bool:
    left = trainings_left(history, clock) if history.campaign.budget.steps else None
    return left is not None and left < 2 * history.campaign.repeats


def _telling_rung(forecast: Forecast) -> int | None:
    """The first rung that says much about the score, unless that comes late."""
    reading, shares = forecast.reading, forecast.model.shares_known()
    early = (rung for rung, step in enumerate(reading.rungs) if step <= LATEST_TELLING * reading.length)
    return next((rung for rung in early if shares[rung] >= TELLING and _can_judge(forecast, rung)), None)


def _is_time_for_short_runs(history: History, clock: float, forecast: Forecast) -> bool:
    """Whether even good runs stop early for now, so that the next whole training goes to the best of many.

    That is so while whole trainings have had their share of the steps, and for what is left over beside the
    last one. It needs a budget of steps alone, under which it is sure that the best can be taken up again.
    """
    campaign, reading, rung = history.campaign, forecast.reading, _telling_rung(forecast)
    budget, usual = campaign.budget, campaign.repeats * steps_to_set_aside(history)
    has_only_steps = budget == Budget(steps=budget.steps) and not campaign.constraints
    if rung is None or not (has_only_steps and budget.steps and _takes_up(history)):
        return False
    left = (trainings_left(history, clock) or 0) * (training_length(history) or 0)
    if left < usual * (1 + reading.rungs[rung] / reading.length):
        return False
    is_long = np.isfinite(forecast.values[:, rung + 1])
    long = {id for id, is_so in zip(forecast.ids, is_long, strict=True) if is_so}
    running = usual * sum(id in long or bool(history.proposals[id].continues) for id in history.in_flight)
    short = sum(history.experiments[id].result.steps for id in history.stops if id in history.experiments)
    return _is_last_training(history, clock) or short < SHORT_SHARE * (history.usage.steps + running)


def _may_continue(history: History, clock: float, id: str) -> bool:
    campaign, stop, experiment = history.campaign, history.stops.get(id), history.experiments.get(id)
    if not (stop and experiment) or stop.bar is None or id in history.continued:
        return False
    if history.is_ruled_out(experiment) or not (
        campaign.learns_space or fits(campaign.space, experiment.params)
    ):
        return False
    saved = history.steps_so_far(id) if id in history.pauses.kept else 0
    steps = campaign.budget.steps and campaign.budget.steps + int(saved)
    return has_room(history, campaign.budget.replace(steps=steps) if saved else campaign.budget, clock)
