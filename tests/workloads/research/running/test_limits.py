"""The one line by which later prompts and the ledger tell of a crash."""

import pytest

from branchwork.workloads.research.running.limits import Crash

TRACEBACK = 'Traceback (most recent call last):\n  File "main.py", line 6, in <module>\n    fit(X)\n    ^^^\n'


@pytest.mark.parametrize(
    ("output", "line"),
    [
        (f"{TRACEBACK}ValueError: names differ.\nUnseen at fit time:\n- ...", ": ValueError: names differ."),
        (f"{TRACEBACK}KeyError: 1\n\nThen:\n\n{TRACEBACK}MemoryError", ": MemoryError"),
        ("epoch 1\nSegmentation fault", ": Segmentation fault"),
        ("", ""),
    ],
)
def test_a_crash_is_summed_up_by_its_last_exception_or_else_its_last_line(output, line):
    assert str(Crash("it failed", output)) == f"it failed{line}"
