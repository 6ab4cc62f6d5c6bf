"""What the policy sees. Trained weights depend on this order.

Values enter only as ratios of differences, so shifting or scaling a function changes no feature.
"""

import math
from typing import get_args

import numpy as np

from branchwork.metabbo.learned.pilot.actions import LAUNCHES, PartName
from branchwork.metabbo.learned.pilot.parts.bfgs import BFGS
from branchwork.metabbo.learned.pilot.portfolio import PartRun, Portfolio
from branchwork.metabbo.outcomes import Floats

_PARTS = get_args(PartName)
_OF_THE_SEARCH, _OF_THE_ACTIVE_RUN, _OF_THE_LEADER = 12, 22 + len(LAUNCHES), 6 + len(_PARTS)
_OF_A_DESCENT = 9
FEATURES = _OF_THE_SEARCH + _OF_THE_ACTIVE_RUN + _OF_THE_LEADER + 2 * _OF_A_DESCENT + 4 * len(LAUNCHES)


def features(portfolio: Portfolio) -> Floats:
    """`FEATURES` numbers, most of them between -2 and 2."""
    p = portfolio
    left = max(p.budget - p.evaluations, 1)
    row = [
        math.log(min(max(p.dim, 2), 40) / 8),
        math.log10(min(p.budget / p.dim, 4000) / 200),
        math.log10(min(left / p.dim, 4000) / 100),
        2 * left / p.budget - 1,
        math.exp(-10 * left / p.budget),
        float(p.noise > 0),
        math.sqrt(p.failures / p.evaluations),
        2 * (p.evaluations - p.improved_at) / p.budget,
        math.log1p(min(p.repeats, 10)),
        _size(p.start_value - p.best, p) if p.start_value < math.inf else 0,
        4 * float(np.square(2 * p.best_x - 1).mean()) - 1,
        math.log10(p.paused.part.step + 1e-9) / 3 + 1 if p.paused else 0,
    ]
    row += _active_run(p, p.active, left) if p.active else [0.0] * _OF_THE_ACTIVE_RUN
    row += _leader(p, p.leader) if p.leader else [0.0] * _OF_THE_LEADER
    for run in p.descents:
        row += _descent(p, run)
    row += [0.0] * _OF_A_DESCENT * (2 - len(p.descents))
    for tally in p.tallies:
        if tally.runs:
            cost = 2 * math.sqrt(tally.evaluations / p.budget)
            row += [math.log1p(min(tally.runs, 30)), cost, _size(tally.best - p.best, p), 2 * tally.fit - 1]
        else:
            row += [0.0] * 4
    values = np.array(row)
    values[np.isnan(values)] = 0
    return np.asarray(values.clip(-4, 4))


def _decades(difference: float, portfolio: Portfolio) -> float:
    """The logarithm of a difference between values, in units of the problem's scale."""
    return math.log10(min(abs(difference) / portfolio.scale, 1e4) + 1e-16)


def _size(difference: float, portfolio: Portfolio) -> float:
    return _decades(difference, portfolio) / 5 + 1


def _active_run(p: Portfolio, run: PartRun, left: int) -> list[float]:
    part, lag = run.part, run.best - run.rival
    gain, spread = _decades(run.gains[-1], p), _decades(part.spread, p)
    earlier_gain = _decades(run.gains[-2], p) if len(run.gains) > 1 else gain
    margin, behind = _decades(lag, p), float(lag >= 0)
    return [
        float(part.finished),
        math.log10(run.evaluations / p.dim + 1) - 1.5,
        math.tanh(math.log10((run.evaluations + 1) / left) + 0.5),
        float(len(run.gains) == 1),
        2 * behind - 1,
        margin / 5 + 1,
        gain / 5 + 1,
        spread / 5 + 1,
        # Whether it can still catch up, or still adds to its lead.
        *(
            side * math.tanh((reach - margin) / 2)
            for side in (behind, 1 - behind)
            for reach in (gain, spread)
        ),
        math.tanh((gain - spread) / 2),
        math.tanh((gain - earlier_gain) / 2),
        sum(gain == 0 for gain in run.gains[-3:]) / 2,
        math.log10(part.step + 1e-12) / 3 + 1,
        math.tanh(math.log10((part.step + 1e-16) / (run.earlier_step + 1e-16))),
        2 * part.fit - 1,
        math.log10(float(np.square(run.x - run.rival_x).mean()) + 1e-8) / 2 + 2,
        _elongation(part.shape),
        _travel(run),
        math.tanh((gain - _decades(sum(run.gains), p)) / 4) * 2 + 1,
        *(float(run.launch == launch) for launch in range(len(LAUNCHES))),
    ]


def _leader(p: Portfolio, run: PartRun) -> list[float]:
    return [
        float(run.part.finished),
        _size(run.gains[-1], p),
        _size(run.part.spread, p),
        _size(run.rival - run.best, p),
        math.log10(run.part.step + 1e-12) / 3 + 1,
        2 * run.part.fit - 1,
        *(float(LAUNCHES[run.launch].part == part) for part in _PARTS),
    ]


def _descent(p: Portfolio, run: PartRun) -> list[float]:
    """A rugged function has steep slopes and narrow basins, in which BFGS gains little and stays put."""
    part = run.part
    assert isinstance(part, BFGS)
    basin_width = np.log10(np.square(part.shape).sum() / p.dim * p.scale) / 2
    return [
        _travel(run),
        _decades(sum(run.gains), p),
        _decades(part.steepness, p) - 1,
        _size(run.best - p.best, p),
        float(basin_width) / 2 + 0.5,
        _elongation(part.shape),
        math.log10(run.evaluations / p.dim + 1) * 2 - 2,
        math.log10(part.step + 1e-12) / 3 + 1,
        4 * part.fit - 2,
    ]


def _travel(run: PartRun) -> float:
    return 0 if run.origin is None else 10 * math.sqrt(float(np.square(run.x - run.origin).mean())) - 1.5


def _elongation(shape: Floats | None) -> float:
    """The logarithm of the axes' root mean square over their geometric mean: 0 for a sphere."""
    if shape is None:
        return 0
    size = np.log(np.square(shape).sum() / len(shape)) / 2
    return float(size - np.linalg.slogdet(shape)[1] / len(shape)) / 2
