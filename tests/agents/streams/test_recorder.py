import math

import event_model
import numpy as np
import pytest

from branchwork.agents import Context, Random, Recorder
from branchwork.errors import UserError


class Reporting:
    def __init__(self, *documents):
        self.report = iter(documents).__next__


def reports(*documents):
    recorder = Recorder(Reporting(*documents), {})
    for _ in documents:
        recorder.report()
    return recorder.runs[0]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (
            {"w": [1, 2]},
            {"w": [1, 2, 3]},
            r"'w' held numbers of shape \[2\], and now holds numbers of shape \[3\]",
        ),
        ({"a": {"b": 1}}, {"a": {"b": "1"}}, "'a.b' held a number, and now holds a string"),
        ({"a": 1}, {"a": True}, "'a' held a number, and now holds a boolean"),
        ({"a": 1}, {"a": 1, "b": 2}, "'b' is new"),
        ({"a": 1}, {}, "'a' is missing"),
        ({"a": None}, {"a": [[1], [1, 2]]}, "'a' is an array whose items differ"),
        ({"a": None}, {"a": {1, 2}}, "'a' holds a set"),
    ],
)
def test_a_document_that_breaks_its_stream_is_refused_by_field(first, second, message):
    with pytest.raises(UserError, match=f"report document is refused: the field {message}"):
        reports(first, second)


def test_a_gap_does_not_let_a_field_change():
    with pytest.raises(UserError, match="'a' held a number"):
        reports({"a": 1}, {"a": None}, {"a": "x"})


def test_arrays_gaps_and_numbers_of_either_kind_make_one_table():
    run = reports({"a": 1, "w": None}, {"a": np.float32(0.5), "w": np.eye(2)}, {"a": math.nan, "w": None})
    table = run.table("report").select(["a", "w"])
    assert table.slice(1).to_pydict() == {"a": [0.5, None], "w": [[[1, 0], [0, 1]], None]}


def test_points_come_back_exactly_whatever_the_choices_hold():
    space = {
        "a.b": {"choices": [None, "null", 1, True, [64, 64], {"k": 1}]},
        "a/b": {"choices": ["[1]", "x"]},
    }
    recorder = Recorder(Random(space), space)
    points = recorder.ask(12)[1]
    for x in points:
        recorder.tell(x, 1.0)
    recorder.ask(1, context := Context(fixed={"a/b": "x"}))
    recorder.report()
    observations, rebuilt = recorder.runs[0].behind(-1)
    assert (repr([o.x for o in observations]), rebuilt) == (repr(points), context)
    assert recorder.runs[0].table("tell").num_rows == 12
    for name, document in recorder.runs[0].documents():
        event_model.schema_validators[event_model.DocumentNames[name]].validate(document)
        if name == "event":
            assert {"x_a_b", "x_a_b_"} <= document["data"].keys()
