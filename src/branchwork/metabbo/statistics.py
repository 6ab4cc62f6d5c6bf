"""Comparing optimizers. Arrays of results are `(problems, runs)`."""

from collections.abc import Mapping

import numpy as np
from scipy.stats import mannwhitneyu, rankdata

from branchwork.metabbo.outcomes import Floats
from branchwork.metabbo.targets import TARGETS

_RESAMPLES = 2000
_ALPHA = 0.05


def interval(scores: Floats, seed: int = 0) -> tuple[float, float]:
    """A 95% bootstrap interval of the mean on these problems: runs are resampled within each problem.

    With a single run of each, the problems are resampled instead.
    """
    strata = scores if scores.shape[1] > 1 else scores.T
    rng, size = np.random.default_rng(seed), strata.shape[1]
    # Drawing one fewer than there are makes up for the bootstrap's low variance on few runs.
    total = sum(rng.choice(stratum, (_RESAMPLES, max(1, size - 1))).mean(1) for stratum in strata)
    low, high = np.quantile(total / len(strata), [_ALPHA / 2, 1 - _ALPHA / 2])
    return float(low), float(high)


def mean_ranks(errors: Mapping[str, Floats]) -> dict[str, float]:
    """On each problem optimizers are ranked by median error; 1 is best, and all that solve it tie."""
    medians = [np.median(_floored(table), axis=1) for table in errors.values()]
    return dict(zip(errors, rankdata(medians, axis=0).mean(1).tolist(), strict=True))


def wins_and_losses(errors: Floats, rival: Floats) -> tuple[int, int]:
    """On how many problems a Holm-corrected rank-sum test finds `errors` lower, and higher, at 5%."""
    test = mannwhitneyu(_floored(errors), _floored(rival), axis=1, method="asymptotic")
    significant = holm(np.nan_to_num(test.pvalue, nan=1)) < _ALPHA
    lower = test.statistic < errors.shape[1] * rival.shape[1] / 2
    return int((significant & lower).sum()), int((significant & ~lower).sum())


def holm(p_values: Floats) -> Floats:
    order = p_values.argsort()
    stepped = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(stepped.clip(max=1)[order.argsort()])


def _floored(errors: Floats) -> Floats:
    return errors.clip(min=TARGETS[-1])
