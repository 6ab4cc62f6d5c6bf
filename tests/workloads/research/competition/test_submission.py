import os
from dataclasses import replace

import pytest

from branchwork.workloads.research.competition.submission import (
    read_probabilities,
    read_submission,
)
from branchwork.workloads.research.competition.tables import write_csv
from branchwork.workloads.research.running.limits import Crash
from support.scored_competitions import competition, table

CONTEST = competition([0, 1, 2])
SAMPLE = table(id=["007", "8"], y=[0, 0])


@pytest.fixture
def file(tmp_path):
    return tmp_path / "submission.csv"


@pytest.mark.parametrize(
    "text",
    [
        "id,y\n007,0.50\n8,NA",
        "y,id\r\nNA,8.0\r\n0.50,7.0\r\n\r\n",
        ",id,y\n0,7,0.50\n1,8,NA\n",
        '\ufeff"Id","y"\n"7","0.50"\n"8","NA"\n',
    ],
)
def test_what_pandas_makes_of_the_sample_is_read_as_the_sample(file, text):
    file.write_bytes(text.encode())
    assert read_submission(file, SAMPLE, CONTEST) == table(id=["007", "8"], y=["0.50", "NA"])


def test_rows_in_another_order_are_put_in_the_samples(file):
    file.write_text("id,y\na,1\nc,3\nb,2\nd,4\n")
    assert read_submission(file, table(id="cadb", y="0000"), CONTEST) == table(id="cadb", y="3142")


def test_ids_of_several_columns_with_dates_and_repeats_are_matched(file):
    sample = table(day=["2024-01-02", "2024-01-01", "2024-01-02"], shop="aaa", y="000")
    file.write_text("day,shop,y\n2024-01-01 00:00:00,a,1\n2024-01-02 00:00:00,a,2\n2024-01-02,a,3\n")
    read = read_submission(file, sample, replace(CONTEST, ids=("day", "shop")))
    assert read == table(day=sample["day"].to_pylist(), shop="aaa", y="213")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "cannot be read as a CSV"),
        (b"id,y\n7,\xff\n8,1\n", "UTF-8"),
        (b"id,y\n7,1,2\n", "Expected 2 columns"),
        (b"id,guess\n7,1\n8,1\n", "lacks 'y' and has extra 'guess'"),
        (b"id,y,y\n7,1,1\n8,1,1\n", "has extra 'y'"),
        (b"id,y\n", "lacks '007', '8'"),
        (b"id,y\n7,1\n7,1\n", "lacks '8'; it repeats '007'"),
        (b"id,y\n7,1\n8,1\n9,1\n", "has the unknown '9'"),
    ],
)
def test_a_wrong_file_is_a_crash_that_names_the_fault(file, data, message):
    file.write_bytes(data)
    with pytest.raises(Crash, match=message):
        read_submission(file, SAMPLE, CONTEST)


def test_ids_that_differ_only_in_spelling_are_not_guessed(file):
    file.write_text("id,y\n7.0,1\n7.0,2\n")
    with pytest.raises(Crash, match="ids as text"):
        read_submission(file, table(id=["07", "7"], y=[0, 0]), CONTEST)


def test_without_ids_the_rows_are_counted(file):
    file.write_text("y\n1\n")
    with pytest.raises(Crash, match="has 1 rows, but must have 2"):
        read_submission(file, table(y=[0, 0]), replace(CONTEST, ids=()))


def _huge(file):
    file.touch()
    os.truncate(file, 2**30)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda file: None, "wrote no submission.csv"),
        (lambda file: file.symlink_to(__file__), "plain file"),
        (os.mkfifo, "plain file"),
        (os.mkdir, "plain file"),
        (_huge, "1,073,741,824 bytes"),
    ],
)
def test_only_a_plain_file_of_a_sane_size_is_read(file, make, message):
    make(file)
    with pytest.raises(Crash, match=message):
        read_submission(file, SAMPLE, CONTEST)


def test_a_written_submission_is_quoted_only_where_it_must_be(file):
    written = table(id=["007", "8"], y=["-1", 'é, "b"\nc'])
    write_csv(written, file)
    assert file.read_bytes().decode() == 'id,y\n007,-1\n8,"é, ""b""\nc"\n'
    assert read_submission(file, SAMPLE, CONTEST) == written


def test_probabilities_are_put_in_order_with_0_for_an_unseen_class(file):
    file.write_text("id,2.0,0.0\n8,0.1,0.9\n7,0.6,0.4\n")
    expected = table(id=["007", "8"], **{"0": [0.4, 0.9], "1": [0, 0], "2": [0.6, 0.1]})
    assert read_probabilities(file, SAMPLE, CONTEST) == expected


@pytest.mark.parametrize("text", [None, "id,p\n7,1\n8,1", "id,0\n7,1", "id,0\n7,1\n8,", "id,0\n7,1\n8,-1"])
def test_unfit_probabilities_are_ignored(file, text):
    if text:
        file.write_text(text)
    assert read_probabilities(file, SAMPLE, CONTEST) is None
