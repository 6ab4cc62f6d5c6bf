"""No call of an objective sees what another left behind."""

import os
import random
import subprocess
import sys
import threading
import time

import numpy as np
import psutil

from branchwork import api

IN_TURN = {"agent": "sequential", "search": {"parallel": 1}}


def seen_by_calls(objective, values):
    status = api.optimize(objective, {"x": {"choices": values}}, experiments=len(values), **IN_TURN)
    assert status.failed == 0
    return api.ledger(status.name).to_pydict()


def test_a_call_starts_from_what_the_caller_had(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "kept_calls.py").write_text(
        "import numpy.random\ncalls = []\nrng = numpy.random.default_rng()"
    )
    calls, weights, seeded = [], np.zeros(10**5), np.random.default_rng(0)

    draw = random.random  # as `from random import random` in a notebook

    def objective(params):
        import kept_calls

        left = [
            calls,
            kept_calls.calls,
            weights.any(),
            "LEFT" in os.environ,
            not tmp_path.samefile("."),
        ]
        left.append(threading.active_count() > 1)
        drawn = [seeded.random(), np.random.random(), draw(), kept_calls.rng.random()]
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        with (tmp_path / "seen").open("a") as seen:
            print(sum(map(bool, left)), child.pid, *drawn, file=seen)
        calls.append(1)
        kept_calls.calls.append(1)
        weights[:] = 1
        os.environ["LEFT"] = "1"
        os.chdir("/")
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        return params["x"]

    seen_by_calls(objective, [1, 2, 3])
    left, children, *drawn = np.loadtxt(tmp_path / "seen").T
    assert not left.any()
    assert not any(psutil.pid_exists(int(child)) for child in children)
    assert [len(set(each)) for each in drawn] == [1, *[len(left)] * 3]


def test_a_library_is_loaded_ahead_only_if_no_variable_can_come_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (libraries := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(libraries)
    (libraries / "levels.py").write_text("import os\nLEVEL, IN = int(os.getenv('LEVEL', 0)), os.getpid()")

    def plain(params):
        import levels

        return float(os.getpid() != levels.IN)

    def setting(params):
        if params["x"] > 1:
            os.environ["LEVEL"] = str(params["x"])
        import levels

        return levels.LEVEL

    assert seen_by_calls(plain, [1, 2])["score"][:2] == [0, 1]
    assert seen_by_calls(setting, [1, 2, 3])["score"][:3] == [0, 2, 3]
    assert "levels" not in sys.modules
