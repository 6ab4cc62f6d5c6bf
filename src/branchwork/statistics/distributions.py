"""The t, F and beta distributions, which all follow from the regularised incomplete beta function.

Results are right to about 1e-10, for whole or fractional degrees of freedom from 1 to millions. The equations
are those of Abramowitz and Stegun (1964), "Handbook of Mathematical Functions". A point x between 0 and 1
is passed as its odds, x / (1 - x), which lose no digits at either end.
"""

import math
from functools import lru_cache
from statistics import NormalDist


def t_cdf(freedom: float, t: float) -> float:
    """The chance that Student's t, with these degrees of freedom, is at most `t`."""
    tail = f_tail(1, freedom, t * t) / 2
    return tail if t < 0 else 1 - tail


def t_critical(freedom: float, alpha: float) -> float:
    """The size that Student's t exceeds, on either side, with chance `alpha`. `freedom` may be infinite."""
    if freedom == math.inf:
        return -NormalDist().inv_cdf(alpha / 2)
    return math.sqrt(freedom / _odds_at(freedom / 2, 0.5, alpha))


def f_tail(numerator: float, denominator: float, f: float) -> float:
    """The chance that a ratio of variances, with these degrees of freedom, exceeds `f` (equation 26.6.2)."""
    return 1.0 if f <= 0 else _incomplete_beta(denominator / 2, numerator / 2, denominator / numerator / f)


def beta_quantile(a: float, b: float, chance: float) -> float:
    """The value that a beta variable with shapes `a` and `b` stays below with this chance."""
    return 1 / (1 + 1 / _odds_at(a, b, chance))


@lru_cache(maxsize=4096)
def _odds_at(a: float, b: float, chance: float) -> float:
    """The inverse of `_incomplete_beta`, by Newton's method.

    The log of the function is concave in the log of the odds, so the method converges from any start.
    """
    odds, step, spread = a / b, math.inf, 1 / math.sqrt(min(a, b))
    while abs(step) > 1e-7 * spread:  # the error that is left is about the step squared
        below = _incomplete_beta(a, b, odds)
        step = math.log(chance / below) * below / _density(a, b, odds)
        step = max(step, -2 * spread)  # a longer one could overshoot to where the function underflows
        odds *= math.exp(step)
    return odds


def _incomplete_beta(a: float, b: float, odds: float) -> float:
    """I_x(a, b), from whichever end its continued fraction converges fast."""
    if odds > (a + 1) / (b + 1):
        return 1 - _continued_fraction(b, a, 1 / odds)
    return _continued_fraction(a, b, odds)


def _continued_fraction(a: float, b: float, odds: float) -> float:
    """I_x(a, b) by equation 26.5.8, which is evaluated from the top down (Lentz 1976)."""
    if not odds:
        return 0.0
    x = odds / (1 + odds)
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    fraction, change, m = d, math.inf, 0
    while abs(change - 1) > 1e-15:
        m, before = m + 1, fraction
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even, odd):
            c, d = 1 + term / c, 1 / (1 + term * d)
            fraction *= c * d
        change = fraction / before
    return _density(a, b, odds) * fraction / a


def _density(a: float, b: float, odds: float) -> float:
    """x^a (1 - x)^b / B(a, b), which is the slope of I_x(a, b) by the log of the odds.

    It is measured from its peak by Stirling's formula, since the logs of large gamma functions would cancel.
    """
    excess = (odds * b - a) / (a + b)
    fall = a * math.log1p(-excess / odds) + b * math.log1p(excess)
    correction = _stirling_error(a + b) - _stirling_error(a) - _stirling_error(b)
    return math.sqrt(a * b / (a + b) / math.tau) * math.exp(correction - fall)


def _stirling_error(z: float) -> float:
    """What Stirling's formula lacks of the log of the gamma function (equation 6.1.41)."""
    if z < 50:
        return math.lgamma(z) - (z - 0.5) * math.log(z) + z - math.log(math.tau) / 2
    return (1 / 12 - (1 / 360 - 1 / (1260 * z * z)) / (z * z)) / z
