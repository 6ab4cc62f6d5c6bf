"""Comparing optimizers. Arrays of results are `(problems, runs)`."""

from collections.abc import Mapping

import numpy as np
from scipy.stats import mannwhitneyu, rankdata

from branchwork.metabbo.outcomes import Floats
from branchwork.metabbo.targets import TARGETS
from branchwork.statistics import ALPHA


def mean_ranks(errors: Mapping[str, Floats]) -> dict[str, float]:
    """On each problem optimizers are ranked by median error; 1 is best, and all that solve it tie."""
    medians = [np.median(_floored(table), axis=1) for table in errors.values()]
    return dict(zip(errors, rankdata(medians, axis=0).mean(1).tolist(), strict=True))


def wins_and_losses(errors: Floats, rival: Floats) -> tuple[int, int]:
    """On how many problems a Holm-corrected rank-sum test finds `errors` lower, and higher, at 5%."""
    test = mannwhitneyu(_floored(errors), _floored(rival), axis=1, method="asymptotic")
    significant = holm(np.nan_to_num(test.pvalue, nan=1)) < ALPHA
    lower = test.statistic < errors.shape[1] * rival.shape[1] / 2
    return int((significant & lower).sum()), int((significant & ~lower).sum())


def holm(p_values: Floats) -> Floats:
    order = p_values.argsort()
    stepped = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(stepped.clip(max=1)[order.argsort()])


def _floored(errors: Floats) -> Floats:
    return errors.clip(min=TARGETS[-1])
