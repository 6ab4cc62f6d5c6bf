"""The train : val : test ratio, as people type it."""

import re
from fractions import Fraction

from branchwork.errors import UserError

_WEIGHT = re.compile(r"(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})\s*%?")


def parse_ratio(text: str) -> tuple[Fraction, Fraction, Fraction]:
    """Read `2:1:7`, `80/10/10`, `80,10,10` or `0.8:0.1:0.1` as three shares that sum to 1.

    The share of test may be 0. Raises `UserError` for any other text.
    """
    # Beside `:` or `/`, a comma is a decimal comma: `0,8:0,1:0,1`.
    parts = re.split("[:/]", text.replace(",", ".")) if re.search("[:/]", text) else text.split(",")
    weights = [Fraction(match[1]) for part in parts if (match := _WEIGHT.fullmatch(part.strip()))]
    if not len(parts) == len(weights) == 3 or not all(weights[:2]):
        raise UserError(
            f"the ratio {text!r} is not three positive numbers for train, val and test, "
            "such as 2:1:7 or 80/10/10; only test may be 0, as in 8:2:0"
        )
    train, val, test = weights
    total = train + val + test
    return train / total, val / total, test / total
