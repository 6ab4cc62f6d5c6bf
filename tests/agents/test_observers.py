import numpy as np
import pytest

from branchwork.agents import Cluster, Context, Decomposition, Recorder
from branchwork.errors import UserError


def told(observer, count=8):
    """Items 0 to 2 rise together, and items 3 and 4 fall as they do. All differ in how hard they are."""
    for skill in np.linspace(-1, 1, count):
        scores = np.arange(5) * 10 + skill * np.array([1, 1.1, 0.9, -1, -1.2])
        observer.tell({}, scores.mean(), Context(scores=scores.tolist()))
    return observer


def test_cluster_groups_items_that_win_together_however_hard_they_are():
    report = told(Cluster({}, clusters=2)).report()
    assert (report["labels"], report["sizes"]) == ([0, 0, 0, 1, 1], [3, 2])
    assert report["means"] == pytest.approx([10, 35])


def test_decomposition_finds_the_one_trade_off():
    report = told(Decomposition({})).report()
    assert report["explained"] == pytest.approx([1, 0])
    assert np.sign(report["loadings"][0]).tolist() == [-1, -1, -1, 1, 1]


@pytest.mark.parametrize("cls", [Cluster, Decomposition])
def test_failures_and_scores_that_do_not_pair_up_are_left_out(cls):
    observer = told(Recorder(cls({}), {}))
    observer.tell({}, None)
    observer.tell({}, 1, Context(scores=[1, 1]))
    assert observer.report() == told(cls({})).report()


@pytest.mark.parametrize("cls", [Cluster, Decomposition])
def test_a_missing_extra_is_noticed_when_the_observer_is_built(cls, monkeypatch):
    def refuse(extra):
        raise UserError(f"needs {extra}")

    monkeypatch.setattr("branchwork.agents.observers.require_extra", refuse)
    with pytest.raises(UserError, match="needs gp"):
        cls({})


def test_a_new_number_of_clusters_starts_another_run_that_is_told_everything():
    recorder = told(Recorder(Cluster({}, clusters=2), {}))
    recorder.report()
    recorder.agent.clusters = 3
    recorder.report()
    first, second = recorder.runs
    assert first.stop.reason == "the layout changed from 2 to 3"
    assert second.rows("tell") == first.rows("tell")
    assert [len(run.rows("report")[0]["sizes"]) for run in recorder.runs] == [2, 3]
