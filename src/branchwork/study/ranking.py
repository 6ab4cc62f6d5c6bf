"""How good each experiment really is, going by its runs, the noise between runs, and its neighbours.

The scores of the runs that are kept apart to score the winner play no part here.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from branchwork.agents.gp.encoding import Encoding
from branchwork.agents.gp.process import GaussianProcess, fit_by_rprop
from branchwork.agents.gp.threads import one_blas_thread
from branchwork.agents.scaling import Array
from branchwork.ledger.experiments import Experiment, by_merit
from branchwork.ledger.history import History
from branchwork.ledger.runs import failures_of
from branchwork.statistics import Noise, pooled_noise

MOST_RANKED = 200
_FAILURES = 2
"""A single failure may be the machine's."""
_FEWEST_FOR_A_MODEL = 8
_LEAST_OWN_VARIANCE = 0.5
"""An experiment may differ from what its neighbours suggest by at least this share of a run's variance."""


class Contender(NamedTuple):
    experiment: Experiment
    merit: float
    """What it is expected to score on a fresh seed, signed so that higher is better."""
    variance: float
    """Of that expectation. It is 0 while no noise has been seen."""
    is_reliable: bool
    """False if it has failed on half of its fresh seeds or more, and more than once."""


def contenders(history: History) -> list[Contender]:
    """The experiments that can win as they stand, best first; the earlier wins a tie."""
    experiments = [each for each in history.top(MOST_RANKED) if each.is_current]
    noise = noise_among(experiments).variance
    priors = _from_neighbours(history) if noise else {}
    is_no_fault_of_theirs = cannot_run_twice(history)
    found = []
    for each in experiments:
        merit, variance = by_merit(each), noise / len(each.counted)
        if each.id in priors:
            expected, spread = priors[each.id]
            weight = 1 / (1 + variance / max(spread - noise, _LEAST_OWN_VARIANCE * noise))
            merit, variance = expected + weight * (merit - expected), weight * variance
        found.append(Contender(each, merit, variance, is_no_fault_of_theirs or _is_reliable(history, each)))
    return sorted(found, key=lambda each: (each.is_reliable, each.merit), reverse=True)


def noise_among(experiments: Iterable[Experiment]) -> Noise:
    return pooled_noise(each.scores("search", "choose") for each in experiments)


def cannot_run_twice(history: History) -> bool:
    """Whether every run on a fresh seed has failed, for more than one experiment."""
    results = [history.repeats[each.id] for each in history.confirmation if each.id in history.repeats]
    return len(results) >= 2 * _FAILURES and all(each.error for each in results)


def _is_reliable(history: History, experiment: Experiment) -> bool:
    failures = failures_of(history, experiment.id)
    return failures < max(_FAILURES, len(experiment.measured) - 1)


def _from_neighbours(history: History) -> dict[str, tuple[float, float]]:
    """For each experiment, the mean and the variance of the merit that the others lead one to expect."""
    searched = {
        each.id: (point, history.merit(fmean(scores)))
        for each in history.experiments.values()
        if each.is_current and not history.is_short(each) and (scores := each.scores("search"))
        if (point := history.in_current_space(each.params)) is not None
    }
    ids = sorted(searched, key=lambda id: searched[id][1], reverse=True)[:MOST_RANKED]
    if len(ids) < _FEWEST_FOR_A_MODEL or not history.campaign.space:
        return {}
    encoding = Encoding(history.campaign.space, [])
    features = encoding.features(encoding.positions([searched[id][0] for id in ids]), [None])
    found = _left_out(features.tobytes(), tuple(searched[id][1] for id in ids))
    return dict(zip(ids, found, strict=False))


@lru_cache(maxsize=1)
def _left_out(features: bytes, merits: Sequence[float]) -> list[tuple[float, float]]:
    """What a Gaussian process predicts for each point from all the others. Empty if it cannot be fitted."""
    low, high = np.quantile(merits, (0.25, 0.75))
    values: Array = np.maximum(merits, low - 3 * (high - low))  # a run that diverged would set the scale
    if not (scale := float(values.std())) or not math.isfinite(scale):
        return []
    rows, targets = np.frombuffer(features).reshape(len(merits), -1), (values - values.min()) / scale
    try:
        with one_blas_thread():
            means, variances = GaussianProcess(rows, targets, fit_by_rprop(rows, targets)).left_out()
    except np.linalg.LinAlgError:
        return []
    return list(zip((values.min() + scale * means).tolist(), (scale**2 * variances).tolist(), strict=True))
