import json
import os
import subprocess
import sys

import numpy as np
import pytest

from branchwork.metabbo import BenchRequest, run_bench, summarise
from branchwork.metabbo.bench.coco import write_coco
from branchwork.metabbo.targets import TARGETS

# cocopp looks for its online archives as it loads, so it runs in a process that cannot open a socket.
READ_WITH_COCOPP = """
import json, socket, sys
def refuse(*arguments, **options): raise OSError("no network in tests")
socket.socket.connect = socket.getaddrinfo = refuse
import cocopp
targets = json.loads(sys.argv[2])
print(json.dumps({data.funcId: list(data.detERT(targets)) for data in cocopp.load(sys.argv[1])}))
"""


@pytest.fixture(scope="module")
def results():
    lists = {"optimizers": "random,lde=untrained,lde,cmaes", "functions": "8,1", "instances": "1-2"}
    return run_bench(BenchRequest(**lists, dim=2, budget=600, runs=9, mode="serial"))


def test_the_summary_follows_from_the_rows(results):
    summaries = summarise(results)
    best, worst = summaries[0], summaries[-1]
    errors = np.array([row.error for row in results.rows() if row.optimizer == "cmaes"])

    assert (best.optimizer, worst.optimizer) == ("cmaes", "random")
    assert best.targets_reached == pytest.approx((errors[:, None] <= TARGETS).mean())
    assert best.interval[0] < best.targets_reached < best.interval[1]
    assert (best.mean_rank, worst.wins, worst.losses) == (1, 0, 4)
    assert best.ert[1]["1e-08"] < 600
    assert worst.ert[1]["1e-08"] is None


def test_metaboxs_measures_are_given_for_trained_weights_only(results):
    by_name = {summary.optimizer: summary for summary in summarise(results)}
    trained, untrained = by_name["lde"], by_name["lde=untrained"]
    seen, unseen = (results.on_function("lde", function).performance.mean() for function in (1, 8))

    gain = trained.learning_efficiency * results.provenances["lde"].seconds
    assert gain == pytest.approx(trained.performance - untrained.performance)
    assert trained.generalisation_gap == pytest.approx(seen - unseen)
    for other in (untrained, by_name["cmaes"]):
        assert other.learning_efficiency is other.generalisation_gap is None


@pytest.mark.slow
def test_cocopp_reads_the_export_and_finds_the_same_running_times(results, tmp_path):
    folder = write_coco(results, tmp_path)[-1]
    printed = subprocess.check_output(
        [sys.executable, "-W", "ignore", "-c", READ_WITH_COCOPP, folder, json.dumps(TARGETS)],
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},
        cwd=tmp_path,
    )
    times = json.loads(printed.splitlines()[-1])

    for function in (1, 8):
        np.testing.assert_allclose(times[str(function)], results.on_function("cmaes", function).ert())
