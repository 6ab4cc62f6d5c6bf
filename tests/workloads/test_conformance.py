import itertools

import pytest

from branchwork.workloads import Evaluation
from branchwork.workloads.conformance import check_workload


class Counter:
    def make_splits(self, seed):
        return {"train": [1, 2], "val": [3, 4], "test": [5, 6]}

    def train(self, request):
        start = sum(float((parent / "total").read_text()) for parent in request.parents)
        (request.checkpoint / "total").write_text(str(start + sum(request.read_items())))

    def evaluate(self, request):
        return [float((request.checkpoint / "total").read_text()) / item for item in request.read_items()]


class Unseeded(Counter):
    calls = itertools.count()

    def evaluate(self, request):
        return [next(self.calls)]


class Vandal(Counter):
    def train(self, request):
        super().train(request)
        for parent in request.parents:
            (parent / "total").write_text("0")


class Diverging(Counter):
    def evaluate(self, request):
        return [float("nan")]


class Wordy(Counter):
    def evaluate(self, request):
        return "good"


class Unpaired(Counter):
    def evaluate(self, request):
        return Evaluation(scores=[1, 2], baselines={"short": [1]})


@pytest.mark.parametrize(
    ("workload", "rule"),
    [
        (Unseeded, "the same scores for one seed"),
        (Vandal, "leave its parents as they are"),
        (Diverging, "finite numbers"),
        (Wordy, "one or more finite numbers, not 'good'"),
        (Unpaired, "the baseline short"),
    ],
)
def test_a_fault_fails_the_suite_that_its_sound_base_passes(workload, rule):
    check_workload(Counter(), {})
    with pytest.raises(AssertionError, match=rule):
        check_workload(workload(), {})
