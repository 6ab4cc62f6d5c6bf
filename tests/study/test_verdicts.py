"""Gains are confirmed on further seeds before they are built on."""

import random

import pytest

from branchwork.ledger.log import Ledger
from branchwork.report.wording import narrate
from branchwork.store.results import StageResult
from branchwork.study.cleanup import prunable
from branchwork.workloads import Plan
from support.simulation import MemoryStore, Simulation, rerun

PLAN = Plan(keep_baseline=True, starts_from_original=True, confirms_gains=True)
LIMIT = {"constraints": {"size": {"max": 10}}}


def campaign(store=None, experiments=2, plan=PLAN, search=None, **fields):
    search = {"traces": 1, "merge": 0} | (search or {})
    keys = {"budget": {"experiments": experiments}, "confirm": None, "search": search} | fields
    return Simulation(store or MemoryStore(), plan=plan, **keys)


def scripted(*rows):
    """Each experiment's outcomes on the seeds, in the order in which they first appear. The last repeats."""
    seeds = []

    def outcome(proposal):
        seeds.extend({proposal.seed} - {*seeds})
        row = rows[int(proposal.id[1:5]) - 1]
        found = row[min(seeds.index(proposal.seed), len(row) - 1)]
        return [found] if isinstance(found, int | float) else found

    return outcome


def searched(*rows, parallel=1, **fields):
    with campaign(experiments=len(rows), **fields) as simulation:
        return simulation.search(scripted(*rows), parallel).history


def verdicts(history):
    return [each.result.reason or each.result.status for each in history.experiments.values()]


def runs(history):
    """Apart from those that score the winner after the search."""
    return [sum(run.purpose != "score" for run in each.runs) for each in history.experiments.values()]


def sized(score, size):
    return StageResult(scores=[score], metrics={"size": size})


def test_all_share_one_training_seed_and_one_evaluation_seed():
    with campaign(experiments=3) as simulation:
        history = simulation.search(scripted([1], [0], [0])).history
        assert len({each.seed for each in history.proposals.values()}) == 1
        assert len({simulation.request(id, "val").seed for id in history.proposals}) == 1
    assert not history.reruns


def test_a_deterministic_gain_stands_after_one_further_run():
    history = searched([1], [2], [3])
    assert verdicts(history) == ["accepted"] * 3
    assert runs(history) == [2, 2, 2]
    assert (history.best.id, history.is_noisy, history.usage.experiments) == ("e0003", False, 3)


def test_means_that_tie_by_chance_do_not_count_as_deterministic():
    history = searched([[1, 0, 0], [0, 1, 0], [1, 1, 0]], [[1, 1, 0], [0, 1, 1], [0, 0, 0]])
    assert verdicts(history) == ["accepted", "not-confirmed"]


@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_a_gain_that_holds_is_accepted_with_its_size_on_the_further_seeds(goal, sign):
    history = searched(*([sign * s for s in row] for row in ([1, 5, 3], [2.1, 6, 3.98])), goal=goal)
    row = history.experiments["e0002"].row()
    assert (row["status"], row["score"], runs(history)) == ("accepted", sign * 2.1, [3, 3])
    assert row["gain"]["mean"] == pytest.approx(0.99)
    assert row["gain"]["low"] > 0
    assert history.is_noisy


def test_a_lucky_first_seed_is_neither_built_on_nor_the_best():
    history = searched([1, 1.1], [9, 1], [0])
    result = history.experiments["e0002"].result
    assert (result.reason, result.rival, result.further_seeds) == ("not-confirmed", "e0001", 1)
    assert result.gain.mean == pytest.approx(-0.1)
    assert history.proposals["e0003"].parents == ("e0001",)
    assert [each.id for each in history.top(3)] == ["e0001"]


def test_a_gain_that_stays_in_doubt_is_rejected_after_four_further_seeds():
    history = searched([0], [1, 3, -1, 2, -2])
    assert (verdicts(history)[1], runs(history)) == ("not-confirmed", [5, 5])


def test_rounding_is_no_gain():
    assert verdicts(searched([0.3], [0.3 + 1e-11])) == ["accepted", "no-better"]


def test_search_confidence_must_be_met_before_any_further_run():
    history = searched([[0, 0, 0, 0]], [[3, -2, 1, -1]], search={"confidence": 0.9})
    assert (verdicts(history)[1], runs(history)) == ("no-better", [1, 1])


@pytest.mark.parametrize("later", ["a crash", sized(5, 11)])
def test_a_fault_on_a_further_seed_rejects(later):
    history = searched([sized(1, 0)], [sized(5, 0), later], **LIMIT)
    assert (verdicts(history)[1], history.best.id) == ("unreliable", "e0001")


def test_a_seed_on_which_only_the_rival_fails_is_passed_over():
    history = searched([1, "a crash", 2, 3], [5, 0, 6, 7.01])
    assert (verdicts(history)[1], history.experiments["e0002"].result.further_seeds) == ("accepted", 2)


def test_traces_are_ranked_on_the_further_seeds_that_both_have():
    """The second has the higher first score and the higher mean, since it also ran an easy seed."""
    history = searched([0, 0, 0, 50], [7, 4, 5, 55], [6, 6, 6.1], search={"traces": 3})
    assert verdicts(history) == ["accepted"] * 3
    assert runs(history) == [4, 4, 3]
    assert [each.id for each in history.top(3)] == ["e0003", "e0002", "e0001"]


def test_without_an_original_that_can_win_a_root_still_gets_further_runs():
    history = searched(["a crash"], [9, 1, 1], [2, 2.1, 2], search={"traces": 3})
    assert (runs(history), history.best.id) == ([1, 3, 3], "e0003")


def test_a_sibling_is_compared_with_the_one_that_was_accepted_meanwhile():
    history = searched([1], [3], [2], [4], parallel=3, search={"parallel": 3})
    assert verdicts(history) == ["accepted", "no-better", "no-better", "accepted"]
    assert history.experiments["e0003"].result.rival == "e0004"


def test_no_child_starts_in_a_trace_that_awaits_a_verdict():
    with campaign(experiments=3) as simulation:
        for score in (1, 2):
            simulation.finish(simulation.propose().id, [score])
        assert simulation.history.experiments["e0002"].result.status == "pending"
        assert simulation.history.best.id == "e0001"
        assert [simulation.propose().id, simulation.propose().id] == ["e0002-run2", "e0001-run2"]
        assert simulation.propose() is None


def test_a_kill_at_any_entry_leaves_the_same_verdicts():
    rows = ([1, 2, 3], [2, 3.01, 4], [9, 0], [3, 4, 5.02])
    whole = searched(*rows)
    for last in range(2, whole.last.number):
        store, outcome = MemoryStore(), scripted(*rows)

        def kill(history, _, last=last):
            if history.last.number == last:
                raise KeyboardInterrupt

        killed = campaign(store, 4)
        killed.listener = kill
        with pytest.raises(KeyboardInterrupt), killed as simulation:
            simulation.search(outcome, 1)
        with campaign(store, 4) as simulation:
            simulation.search(outcome, 1)
        read = Ledger(store, "trial").read().history
        assert [(e.result.status, e.result.gain) for e in read.experiments.values()] == [
            (e.result.status, e.result.gain) for e in whole.experiments.values()
        ]


def test_with_repeats_the_mean_of_the_shared_seeds_decides_what_is_confirmed():
    history = searched([1], [0.75, 1.5, 2], [9, -9], repeats=2)
    assert verdicts(history) == ["accepted", "accepted", "no-better"]
    assert history.experiments["e0002"].score == 1.125


def test_confirm_0_accepts_on_the_first_seed():
    history = searched([1], [2, 0], confirm=0)
    assert (verdicts(history), runs(history)) == (["accepted"] * 2, [1, 1])


def test_best_of_n_confirms_only_its_winner():
    history = searched([1, 1.1], [3, 3.1], [2, 2.1], search={"inherit": False}, confirm=4)
    assert {each.repeat for each in history.reruns.values()} == {"choose", "score"}
    assert history.best.id == "e0002"


def test_a_budget_of_time_leaves_room_to_confirm_the_last_gain():
    with campaign(budget={"time": "125s"}) as simulation:
        history = simulation.search(scripted(*([n] for n in range(20))), 1, seconds=10).history
    assert not history.pending
    assert history.clock <= 125
    assert history.best.id == list(history.experiments)[-1] != "e0002"


def test_a_gain_that_ran_out_of_time_cannot_win_until_the_budget_grows():
    store, outcome = MemoryStore(), scripted([0, 1], [1, 4, 3, 5, 4], *[[0]] * 9)
    with campaign(store, budget={"time": "35s"}) as simulation:
        history = simulation.search(outcome, 1, seconds=10).history
        assert (history.pending, history.best.id) == (["e0002"], "e0001")
    with campaign(store, budget={"time": "120s"}) as simulation:
        assert simulation.search(outcome, 1, seconds=10).history.best.id == "e0002"


def test_looser_constraints_have_those_that_broke_them_confirmed():
    store, outcome = MemoryStore(), scripted([sized(1, 0)], [sized(5, 20)], [sized(9, 20), sized(0, 20)])
    with campaign(store, 3, **LIMIT) as simulation:
        assert verdicts(simulation.search(outcome).history) == ["accepted", "ruled-out", "ruled-out"]
    with campaign(store, 3) as simulation:
        history = simulation.search(outcome).history
    assert (verdicts(history), history.best.id) == (["accepted", "accepted", "not-confirmed"], "e0002")


def test_after_a_change_a_head_that_is_now_worse_than_the_original_is_not_built_on():
    store = MemoryStore()
    with campaign(store) as simulation:
        simulation.search(scripted([1], [2]))
    with campaign(store, 3, code="second") as simulation:
        history = simulation.search(scripted([5], [2], [6]), 1).history
    assert history.proposals["e0003"].parents == ()
    assert (history.experiments["e0003"].result.rival, history.best.id) == ("e0001", "e0003")


def test_experiments_with_seeds_of_their_own_are_run_on_the_shared_one():
    store = MemoryStore()
    with campaign(store, plan=Plan()) as simulation:
        own = {each.seed for each in simulation.search(scripted([1], [9]), 1).history.proposals.values()}
    with campaign(store, 3) as simulation:
        history = simulation.search(lambda proposal: [int(proposal.id[4])], 1).history
        assert simulation.request("e0002-run2", "val").seed == simulation.request("e0003", "val").seed
    assert len(own) == 2
    assert history.proposals["e0003"].seed not in own
    assert (history.experiments["e0003"].result.gain.mean, history.best.id) == (1, "e0003")


def test_pruning_spares_what_further_runs_read():
    with campaign(experiments=9) as simulation:
        outcome = scripted([1], [2], *[[9, 0]] * 3, [3], [4])
        while "e0007" not in simulation.history.pending:
            proposal = simulation.propose()
            simulation.finish(proposal.id, outcome(proposal))
        assert not prunable(simulation.history) & {"e0002", "e0006", "e0007"}


def test_a_rerun_changes_no_verdict():
    store = MemoryStore()
    with campaign(store) as simulation:
        keys = simulation.search(scripted([1], [2])).setup.campaign.model_dump(include={"budget", "confirm"})
    history = rerun(
        store, "e0002", "once", lambda _: [0], plan=PLAN, search={"traces": 1, "merge": 0}, **keys
    )
    assert (verdicts(history), history.best.score) == (["accepted"] * 2, 2)


def test_progress_tells_each_verdict():
    lines = []
    with campaign() as simulation:
        simulation.listener = lambda history, event: lines.append(narrate(history, event))
        simulation.search(scripted([1, 2], [3, 1]))
    assert "e0002 pending   score 3 (+2)" in lines
    assert "e0002 rejected  with -1 over e0001 on 1 further seed, which does not confirm its gain" in lines


def edits_that_change_nothing(seed, noise):
    with campaign(experiments=12, seed=seed, search={"traces": 3, "merge": 0.2}) as simulation:
        return simulation.search(lambda proposal: [random.Random(noise(proposal)).gauss(0, 1)]).history


def test_edits_that_change_nothing_never_gain_if_the_noise_follows_the_seed():
    for seed in range(20):
        history = edits_that_change_nothing(seed, lambda proposal: proposal.seed)
        assert verdicts(history) == ["accepted", *["no-better"] * 11]
        assert not history.reruns


def test_edits_that_change_nothing_seldom_gain_if_the_noise_ignores_the_seed():
    found = [
        verdict
        for seed in range(20)
        for verdict in verdicts(edits_that_change_nothing(seed, lambda p: f"{p.id} {p.seed}"))[1:]
    ]
    assert found.count("not-confirmed") > 50
    assert found.count("accepted") <= 0.05 * len(found)
