"""Rules that keep the record from misleading, each over random campaigns through the real loop."""

import random
import shutil
from statistics import mean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchwork.campaign.opening import why_finished
from branchwork.errors import CampaignFailed, UserError
from branchwork.ledger.log import Ledger
from branchwork.report.status import status_of
from branchwork.report.wording import rerun_text
from branchwork.store import open_store
from branchwork.study.changes import CampaignChanged
from branchwork.study.conclusion import Measured, conclude
from support.simulation import MemoryStore, Simulation, make_setup, noisy_scores, rerun

seeds = st.integers(0, 2**31)
goals = st.sampled_from(["maximize", "minimize"])
few = settings(max_examples=20)


def by_x(proposal):
    return [proposal.params["x"]] * 8


def history_of(store):
    return Ledger.of(store, "trial").history


@pytest.mark.parametrize("items", [2, 3, 5, 10, 40])
def test_noise_beats_a_baseline_no_more_often_than_the_interval_allows(items):
    rng = np.random.default_rng(items)
    with Simulation(MemoryStore()) as run:
        noise = {str(number): rng.normal(size=items) for number in range(600)}
        gains = [
            conclude(run.history, "e0001", Measured([rng.normal(size=items)]), {"b": Measured([b])})
            .baselines["b"]
            .gain
            for b in noise.values()
        ]
    assert mean(gain.low is not None and not gain.low <= 0 <= gain.high for gain in gains) <= 0.07


@few
@given(seeds, goals, st.integers(1, 3))
def test_a_crash_in_the_leaders_second_validation_never_promotes_a_loser(seed, goal, crashes):
    with Simulation(MemoryStore(), seed=seed, goal=goal) as run:
        leader, left = run.search(by_x).history.best.id, [crashes]

        def again(id):
            left[0] -= id == leader
            return "boom" if id == leader and left[0] >= 0 else by_x(run.history.proposals[id])

        run.conclude(again=again)
    assert run.history.chosen.winner == leader
    assert (leader in run.history.chosen.scores) == (crashes < 3)


@few
@given(seeds, st.integers(1, 12))
def test_an_experiment_that_drops_items_cannot_win_and_is_not_called_paired(seed, number):
    short = f"e{number:04}"
    with Simulation(MemoryStore(), seed=seed) as run:
        run.search(lambda proposal: [9, 9] if proposal.id == short else noisy_scores(proposal)).conclude()
    assert short not in {run.history.best.id, *run.history.chosen.scores}
    recorded = run.history.experiments[short].result
    assert recorded.gain is None or not recorded.paired
    assert all(trace.head is None or trace.head.id != short for trace in run.history.traces.values())


def test_dropping_items_in_the_second_validation_cannot_win_either():
    with Simulation(MemoryStore()) as run:
        *_, third = run.search(by_x).history.top(3)
        run.conclude(again=lambda id: [9] if id == third.id else by_x(run.history.proposals[id]))
    assert run.history.chosen.winner == run.history.best.id


@few
@given(seeds)
def test_after_a_scoring_bug_is_mended_no_old_score_decides_or_is_reported(seed):
    store = MemoryStore()
    with Simulation(store, seed=seed, code="buggy") as run:
        run.search(lambda proposal: [10 + proposal.params["x"]] * 8).conclude(scores=[10.74])
    with Simulation(store, seed=seed, code="mended", budget={"experiments": 16}) as run:
        run.search(by_x).conclude(scores=[0.74], again=lambda id: by_x(run.history.proposals[id]))
    status, proposals = status_of(store, run.history), run.history.proposals
    assert status.winner == max(proposals, key=lambda id: proposals[id].params["x"])
    assert (status.test_score, status.test_looks, status.code_changes) == (0.74, 2, ("e0013",))
    assert run.history.experiments["e0013"].result.gain is None


@pytest.mark.parametrize("copied_entries", [1, 4, 7])
def test_a_copy_made_while_it_ran_credits_no_old_result_to_new_params(tmp_path, copied_entries):
    with Simulation(open_store(tmp_path / "store"), budget={"experiments": 6}) as run:
        run.search(by_x)
    shutil.copytree(tmp_path / "store", tmp_path / "copy")
    for entry in sorted((tmp_path / "copy/campaigns/trial/ledger").iterdir())[copied_entries:]:
        entry.unlink()
    with Simulation(open_store(tmp_path / "copy"), agent="sobol", budget={"experiments": 6}) as copy:
        copy.search(by_x)
    assert copy.history.proposals["e0006"].params != run.history.proposals["e0006"].params
    assert all(each.result.score == each.proposal.params["x"] for each in copy.history.experiments.values())


@few
@given(seeds, goals)
def test_only_a_better_second_validation_takes_over_from_a_winner(seed, goal):
    store, chosen = MemoryStore(), []
    for total in (6, 12, 18):
        with Simulation(store, seed=seed, goal=goal, budget={"experiments": total}) as run:
            run.search().conclude(again=lambda id: [random.Random(f"{seed}{id}").randint(0, 3)])
        chosen.append(
            (
                run.history.merit(run.history.chosen.scores[run.history.chosen.winner]),
                run.history.chosen.winner,
            )
        )
    for (before, holder), (after, winner) in zip(chosen, chosen[1:], strict=False):  # noqa: RUF007
        assert after > before or (after, winner) == (before, holder)


def finished(store, **fields):
    with Simulation(store, **fields) as run:
        run.search().conclude()


def interrupted(store, **fields):
    with Simulation(store, **fields) as run:
        run.finish(run.propose().id, [0.5] * 8)
        run.pass_time(5)
        run.propose()


def all_failed(store, **fields):
    with pytest.raises(CampaignFailed), Simulation(store, **fields) as run:
        run.search(lambda _: "boom").conclude()


@pytest.mark.parametrize("bring_about", [finished, interrupted, all_failed])
def test_a_rerun_repeats_its_experiment_and_changes_nothing_else(bring_about):
    store, fields = MemoryStore(), {"budget": {"experiments": 12, "time": "1m"}}
    bring_about(store, **fields)
    before = history_of(store)
    for _ in range(2):  # as when a deployment's run is retried
        after = rerun(store, "e0001", "token", lambda _: [99] * 8, **fields)

    old, new = before.proposals["e0001"], after.records["e0001-r1"].proposal
    assert (new.parents, new.params, new.seed, len(after.reruns)) == (old.parents, old.params, old.seed, 1)
    assert status_of(store, after) == status_of(store, before)
    assert (after.proposals, after.numbered, after.traces) == (
        before.proposals,
        before.numbered,
        before.traces,
    )
    assert rerun_text(after, "e0001-r1").endswith(": not reproduced")


def test_a_rerun_says_that_it_reproduced_and_is_refused_on_another_workload():
    finished(store := MemoryStore())
    assert rerun_text(rerun(store, "e0005", "a"), "e0005-r1").endswith(": reproduced")
    with pytest.raises(CampaignChanged, match=r"workload\.run"):
        rerun(store, "e0005", "b", workload={"kind": "command", "run": ["false"]})
    with pytest.raises(UserError, match="no experiment 'e0099'"):
        rerun(store, "e0099", "c")


def test_a_kill_keeps_the_time_that_was_used():
    store = MemoryStore()
    with Simulation(store, budget={"time": "100s"}) as run:
        run.propose()
        run.pass_time(70)
        run.driver.clock.save()
    with Simulation(store, budget={"time": "100s"}) as run:
        assert run.history.clock == 70


def test_a_new_start_has_its_whole_time_and_new_points():
    store, fields = MemoryStore(), {"budget": {"time": "100s"}}
    with pytest.raises(CampaignFailed), Simulation(store, **fields) as first:
        first.search(lambda _: "boom", parallel=1, seconds=20).conclude()
    with Simulation(store, **fields) as second:
        second.search(parallel=1, seconds=20)
    old, new = ([each.params for each in run.history.proposals.values()] for run in (first, second))
    assert (len(old), len(new), [params for params in new if params in old]) == (5, 5, [])


def test_points_added_to_a_finished_list_are_run():
    store, points = MemoryStore(), [{"x": 0.1}, {"x": 0.2}, {"x": 0.3}]
    for count in (2, 3):
        finished(store, agent={"kind": "sequential", "points": points[:count]})
    assert [each.params for each in history_of(store).proposals.values()] == points


def test_with_fewer_traces_the_best_ones_go_on():
    store = MemoryStore()
    finished(store, search={"traces": 4, "merge": 0})
    with Simulation(store, search={"traces": 1, "merge": 0}, budget={"experiments": 15}) as run:
        best = run.history.best.proposal.trace
        assert [run.propose().trace for _ in range(3)] == [best] * 3


@pytest.mark.parametrize(
    ("fields", "reason", "remedy"),
    [
        ({"budget": {"experiments": 3, "time": "1h"}}, "3 of 3 experiments", "a larger --experiments"),
        ({"budget": {"experiments": 99, "time": "30s"}}, "30s of 30s", "a longer budget.time"),
        ({"agent": {"kind": "sequential", "points": [{"x": 0}]}}, "no more points", "`branchwork suggest`"),
    ],
)
def test_a_finished_campaign_gives_the_true_reason(fields, reason, remedy):
    with Simulation(store := MemoryStore(), **fields) as run:
        run.search(parallel=1, seconds=10).conclude()
    message = why_finished(make_setup(store, **fields), run.history)
    assert reason in message
    assert message.endswith(f"{remedy}.")
    assert " and " not in message


def test_a_long_run_of_failures_stops_the_campaign_and_running_again_goes_on():
    store, fields = MemoryStore(), {"budget": {"experiments": 100}}
    with (
        pytest.raises(CampaignFailed, match=r"the last 20 experiments failed.*disk quota"),
        Simulation(store, **fields) as run,
    ):
        run.search(lambda proposal: [1] if proposal.id == "e0001" else "disk quota", parallel=1).conclude()
    assert (run.history.closed.state, len(run.history.experiments)) == ("failed", 21)
    with Simulation(store, **fields) as run:
        assert run.propose().id == "e0022"
