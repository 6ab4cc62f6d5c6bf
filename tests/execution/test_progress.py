from branchwork.execution.progress import ProgressReader
from branchwork.store.progress import MOST_POINTS


def read(tmp_path, text, earlier=None, ended=True):
    (tmp_path / "progress").write_text(text)
    reader = ProgressReader(tmp_path / "progress", earlier or {})
    reader.read(ended=ended)
    return reader


def test_numbers_become_points_and_the_rest_is_skipped(tmp_path):
    reader = read(tmp_path, '{"step": 2.0, "a": 1, "note": "x"}\r\n[1]\n\n{"a": NaN, "b": 3}')
    assert (reader.curves, reader.skipped) == ({"a": {2: 1, 3: None}, "b": {1: 3}}, "[1]")


def test_half_a_line_waits_for_its_end(tmp_path):
    assert read(tmp_path, '{"a": 1}\n{"a": 2', ended=False).curves == {"a": {1: 1}}


def test_training_that_resumes_from_an_earlier_step_replaces_what_followed(tmp_path):
    assert read(tmp_path, '{"step": 2, "a": 9}', {"a": {1: 1, 2: 2, 3: 3}}).curves == {"a": {1: 1, 2: 9}}


def test_a_long_curve_is_thinned_and_keeps_its_start_and_its_end(tmp_path):
    (curve,) = read(tmp_path, '{"a": 1}\n' * 10_000).curves.values()
    assert len(curve) <= MOST_POINTS
    assert {*range(1, 500), 10_000} <= curve.keys()
