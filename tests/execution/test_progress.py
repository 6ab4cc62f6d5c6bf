import os
import time
from itertools import pairwise

import pytest

from branchwork.execution.progress import ProgressReader, as_of_checkpoint
from branchwork.store.progress import MOST_METRICS, MOST_POINTS, decode_curves, encode_curves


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
    assert {3**n for n in range(9)} <= curve.keys()
    assert max(later - step for step, later in pairwise(curve)) <= 64


def test_a_resumed_attempt_also_drops_the_later_points_of_curves_that_count_alike(tmp_path):
    earlier = {"a": {1: 1, 2: 2, 3: 3}, "rare": {1: 1, 3: 3}, "by_batch": {100: 1, 200: 2}}
    curves = read(tmp_path, '{"step": 2, "a": 9}', earlier).curves
    assert curves == {"a": {1: 1, 2: 9}, "rare": {1: 1}, "by_batch": {100: 1, 200: 2}}


def test_a_watched_name_gets_a_curve_after_any_number_of_others(tmp_path):
    (file := tmp_path / "progress").write_text("".join(f'{{"n{n}": 1}}\n' for n in range(300)))
    reader = ProgressReader(file, {}, ["n299"])
    reader.read()
    assert (len(reader.curves), reader.curves["n299"]) == (MOST_METRICS + 1, {1: 1})


@pytest.mark.parametrize(
    ("saved_after", "kept"), [(None, 0), (-5, 0), (30.1, 3), (29.9, 3), (40.1, 4), (99, 6)]
)
def test_points_without_steps_are_kept_as_far_as_the_checkpoint(tmp_path, saved_after, kept):
    """It reports every ten seconds, and is read every twenty."""
    reader, began = ProgressReader(file := tmp_path / "progress", {}), time.time()
    for count in (2, 4, 6):
        file.write_text('{"a": 1}\n' * count)
        os.utime(file, (began + 10 * count,) * 2)
        reader.read()
    stored = decode_curves(encode_curves(reader.curves, reader.times))
    curves = as_of_checkpoint(*stored, saved_after and began + saved_after)
    assert list(curves.get("a", ())) == list(range(1, kept + 1))
