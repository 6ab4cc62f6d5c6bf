from fractions import Fraction

import pytest

from branchwork.config.ratio import parse_ratio
from branchwork.errors import UserError


@pytest.mark.parametrize(
    "text", ["8:1:1", "80/10/10", "80,10,10", "0.8:0.1:0.1", ".8, .1, .1", "80% / 10% / 10%", "0,8:0,1:0,1"]
)
def test_ratios_read_as_people_type_them(text):
    assert parse_ratio(text) == (Fraction(8, 10), Fraction(1, 10), Fraction(1, 10))


@pytest.mark.parametrize("text", ["", "80:20", "1:1:1:1", "8:0:2", "8:-1:3", "a:b:c", "nan:1:1", "1e999:1:1"])
def test_anything_but_three_positive_numbers_is_refused(text):
    with pytest.raises(UserError, match="not three positive numbers"):
        parse_ratio(text)
