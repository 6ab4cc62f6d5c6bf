import pytest

from branchwork.report.wording import error_summary, experiments_text, number


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.123456, "0.1235"),
        (12345.6, "12346"),
        (-9999.9, "-10000"),
        (2.5e12, "2.5e+12"),
        (0, "0"),
        (None, ""),
    ],
)
def test_numbers_read_easily(value, text):
    assert number(value) == text


def test_an_errors_summary_is_its_cause_and_last_line():
    error = "train exited with status 1\nTraceback (most recent call last):\n  ...\nKeyError: 'lr'"
    assert error_summary(error) == "train exited with status 1: KeyError: 'lr'"


def test_one_experiment_is_singular():
    assert [experiments_text(count) for count in range(3)] == [
        "0 experiments",
        "1 experiment",
        "2 experiments",
    ]
