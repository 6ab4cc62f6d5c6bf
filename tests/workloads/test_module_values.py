"""Values that a caller has changed in its own modules reach the function, and count toward its version."""

import importlib
import sys

import pytest

from branchwork import api
from branchwork.workloads.function import Function
from branchwork.workloads.module_values import changed_values

MODULE = """
import random, threading
TARGET, WEIGHTS, UNUSED, MISSING, LOCK, RANDOM = 1, [10], 0, object(), threading.Lock(), random.Random()

class Config:
    bonus = 100

def weight(weights=WEIGHTS):
    return weights[0]

def objective(params, given=MISSING):
    with LOCK:
        return TARGET + weight() + Config().bonus + (given is not MISSING) + 0 * RANDOM.random()
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "tuned_module.py").write_text(MODULE)
    yield importlib.import_module("tuned_module")
    del sys.modules["tuned_module"]


def test_a_value_changed_at_run_time_reaches_the_function_and_its_version(module):
    def version():
        return Function(module.objective).make_plan(None, None).code_hash

    first = version()
    module.UNUSED = 1
    assert (version(), changed_values(module.objective)) == (first, [])
    module.TARGET, module.WEIGHTS[0], module.Config.bonus = 2, 20, 200
    assert version() != first
    assert api.optimize(module.objective, {"x": {"choices": [0]}}, experiments=1).best_score == 222


def test_an_edit_to_the_file_is_not_undone_by_the_values_that_were_imported_before_it(module, tmp_path):
    assert changed_values(lambda params: module.TARGET) == []
    (tmp_path / "tuned_module.py").write_text("TARGET = 5")
    assert changed_values(lambda params: module.TARGET) == []
