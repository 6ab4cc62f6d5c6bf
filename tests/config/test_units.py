import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchwork.config.units import seconds, size_in_bytes, spell_seconds
from branchwork.errors import UserError


@pytest.mark.parametrize("text", ["90m", "1h30m", "01:30:00", "1h 30min", "1.5 Hours", " 5400s "])
def test_durations_read_as_people_type_them(text):
    assert seconds(text) == 5400


@pytest.mark.parametrize("text", ["", "90", "1:30", "1h30", "0s", "-5m", "5ms", "soon", "1,5h", "1:75:00"])
def test_a_bad_or_ambiguous_duration_is_an_error(text):
    with pytest.raises(UserError, match="is not a duration"):
        seconds(text)


@given(st.integers(1, 10**7))
def test_a_spelled_duration_reads_back(total):
    assert seconds(spell_seconds(total)) == total


def test_sizes_know_both_kinds_of_unit():
    assert (size_in_bytes("512MB"), size_in_bytes("2 GiB")) == (512 * 10**6, 2 * 2**30)
