"""The winner beside the original: on which seeds, how surely, and who is the result."""

from contextlib import suppress

import pytest

from branchwork.campaign.opening import why_finished
from branchwork.cli.output import console
from branchwork.cli.views import status_view
from branchwork.errors import CampaignFailed
from branchwork.ledger.stored_campaign import StoredCampaign, scored_itself
from branchwork.report.export import export_campaign
from branchwork.report.page import render_report
from branchwork.report.sections import Section
from branchwork.store.results import StageResult
from branchwork.study.cleanup import prunable
from branchwork.study.more_budget import more_budget
from branchwork.workloads import Plan
from support.edited_original import (
    EDIT,
    ORIGINAL,
    RESEARCH,
    SELF_SCORED,
    SKILL,
    history_in,
    in_doubt,
    overfitted,
    run,
    scores,
)
from support.simulation import MemoryStore, make_setup


class Killed(Exception):
    pass


def noisy_gain(id, request):
    return scores(5 * (id == EDIT), f"{id}{request.seed}")


def of_the_test(asked):
    return [each for each in asked if each.stage == "test"]


def shown(status):
    with (terminal := console()).capture() as capture:
        terminal.print(status_view(status))
    return " ".join(capture.get().split())


def test_the_gain_comes_from_both_on_the_same_three_seeds_that_chose_nothing():
    status, asked = run(store := MemoryStore(), noisy_gain)
    history, tests = history_in(store), of_the_test(asked)
    further = [each for each in tests if each.view.is_further_test]
    assert {each.experiment for each in tests if each not in further} == {ORIGINAL, EDIT}
    seeds = [{each.seed for each in further if each.view.rerun_of == id} for id in (ORIGINAL, EDIT)]
    assert seeds[0] == seeds[1]
    assert len(seeds[0]) == 3
    chose = {run.seed for each in history.experiments.values() for run in each.counted}
    assert chose.isdisjoint(history.reruns[each.experiment].seed for each in further)
    fresh = [score for each in further if each.view.rerun_of == EDIT for score in noisy_gain(EDIT, each)]
    assert status.test_score == pytest.approx(sum(fresh) / len(fresh))
    gain = status.baselines["initial"].gain
    assert 0 < gain.low < 5 < gain.high
    assert not status.caveats
    assert prunable(history).isdisjoint(each.experiment for each in tests)
    assert not any(each.stage == "reval" for each in asked)


def test_luck_in_training_is_no_gain_even_where_it_wins_the_search():
    def answer(id, request):
        return scores((id == EDIT and request.stage == "val") * 5, f"{id}{request.seed}")

    found = [run(MemoryStore(), answer, seed=seed)[0] for seed in range(20)]
    assert all((each.loser.id if each.loser else each.winner) == EDIT for each in found)
    assert sum(each.baselines["initial"].gain.low > 0 for each in found) <= 1


def test_best_of_many_samples_is_chosen_on_further_seeds():
    def answer(id, request):
        first_seed = first.setdefault("seed", request.seed)
        level = {EDIT: 9 if request.seed == first_seed else 1, "e0003": 5}.get(id, 0)
        return scores(level, f"{id}{request.seed}")

    first = {}
    status, _ = run(MemoryStore(), answer, experiments=3, search={"traces": 1, "inherit": False})
    assert status.winner == "e0003"
    assert status.baselines["initial"].gain.low > 0


def test_deterministic_code_is_tested_once_each():
    status, asked = run(MemoryStore(), lambda id, _: scores(id == EDIT))
    assert [each.experiment for each in of_the_test(asked)] == [EDIT, ORIGINAL]
    assert status.baselines["initial"].gain.low == pytest.approx(1)


def test_an_original_that_wins_gains_exactly_nothing():
    status, asked = run(store := MemoryStore(), lambda id, request: scores(-5 * (id == EDIT), request.seed))
    assert status.baselines["initial"].gain.model_dump() == {"mean": 0, "low": 0, "high": 0}
    assert len(of_the_test(asked)) == 1
    assert not history_in(store).confirmation


def test_without_fresh_seeds_no_gain_is_claimed():
    status, _ = run(MemoryStore(), noisy_gain, confirm=0)
    assert (status.winner, status.baselines["initial"].gain.low) == (EDIT, None)
    assert "no sure gain" in shown(status)


@pytest.mark.parametrize("repeats", [1, 2])
@pytest.mark.parametrize("test", ["held-out", "validation", "none"])
def test_luck_that_wins_under_confirm_0_is_never_a_sure_gain(test, repeats):
    def answer(id, request):
        return scores(0, f"{id}{request.seed}")

    winners = set()
    for seed in range(5):
        status, _ = run(store := MemoryStore(), answer, test=test, confirm=0, seed=seed, repeats=repeats)
        winners.add(status.winner)
        gains = [
            each.gain for each in (history_in(store).experiments[EDIT].result, *status.baselines.values())
        ]
        assert not any(gain.low and gain.low > 0 for gain in gains)
        assert not status.beats_start
    assert EDIT in winners


def test_a_gain_left_pending_is_counted_and_a_longer_time_alone_confirms_it(folder_store):
    status, _ = run(folder_store, in_doubt, seconds=10, budget={"experiments": 2, "time": "35s"})
    assert (status.winner, status.pending, status.recorded) == (ORIGINAL, 1, 2)
    assert "1 with a gain that is not yet confirmed" in shown(status)
    assert "it awaits the runs that confirm its gain" in render_report(folder_store, history_in(folder_store))
    status, _ = run(folder_store, in_doubt, seconds=10, budget={"experiments": 2, "time": "300s"})
    assert (status.winner, status.pending) == (EDIT, 0)


def test_a_search_that_kept_time_for_its_last_gain_was_ended_by_the_time():
    keys = {"budget": {"time": "125s"}, "confirm": None, "search": {"traces": 1}}
    run(store := MemoryStore(), lambda id, _: scores(id == EDIT), seconds=10, **keys)
    setup, history = make_setup(store, plan=RESEARCH, **keys), history_in(store)
    history.last = history.last.replace(clock=110)  # as if the test had been quick
    assert "a longer budget.time" in why_finished(setup, history)
    assert more_budget(history).reason != "the search ended with budget to spare"


def test_the_advice_counts_rejected_edits_but_not_their_luck():
    def answer(id, request):
        is_lucky = id == "e0008" and request.experiment == id
        return [9 if is_lucky else -int(id[1:])]

    status, _ = run(MemoryStore(), answer, experiments=8)
    assert (status.more_budget.helps, status.winner) == (False, ORIGINAL)


def test_a_campaign_whose_only_score_does_not_repeat_blames_no_constraint():
    with pytest.raises(CampaignFailed, match=r"no experiment can win.* e0002, failed"):
        run(MemoryStore(), lambda _, request: [1] if request.experiment == EDIT else "crash")


def test_the_search_leaves_time_for_the_fresh_runs():
    run(store := MemoryStore(), noisy_gain, seconds=10, budget={"time": "300s"})
    history = history_in(store)
    assert history.test.seeds == 3
    assert max(ended for _, ended in history.repeat_times) <= 310


def test_a_leader_that_keeps_failing_on_fresh_seeds_does_not_win():
    def answer(id, request):
        is_fresh = history_in(store).proposal(request.experiment).repeat == "score"
        return "boom" if is_fresh and id == EDIT else noisy_gain(id, request)

    store = MemoryStore()
    assert run(store, answer)[0].winner == ORIGINAL


@pytest.mark.parametrize("stage", ["val", "test"])
def test_a_seed_on_which_one_fails_counts_for_neither(stage):
    store, failing = MemoryStore(), []

    def answer(id, request):
        proposal = history_in(store).proposal(request.experiment)
        if (id, request.stage, proposal.repeat) == (EDIT, stage, "score") and not failing:
            failing.append(request.experiment)
        return "boom" if request.stage == stage and request.experiment in failing else noisy_gain(id, request)

    assert run(store, answer)[0].winner == EDIT
    assert history_in(store).test.seeds == 2


def test_an_original_that_fails_its_test_gives_no_baseline():
    status, _ = run(
        MemoryStore(), lambda id, r: "boom" if (id, r.stage) == (ORIGINAL, "test") else noisy_gain(id, r)
    )
    assert (status.winner, status.baselines) == (EDIT, {})
    assert "has no test score" in shown(status)


def test_without_a_test_the_fresh_runs_give_the_score_and_the_gain():
    status, asked = run(MemoryStore(), noisy_gain, test="none")
    assert (status.confirmed, status.score.runs, status.beats_start) == (True, 3, True)
    assert status.start.id == ORIGINAL
    assert status.start.gain.low < 5 < status.start.gain.high
    assert not of_the_test(asked)


def test_without_a_test_a_leader_that_is_worse_on_fresh_seeds_gives_way():
    def answer(id, request):
        is_fresh = history_in(store).proposal(request.experiment).repeat == "score"
        return scores((id == EDIT) * (-5 if is_fresh else 5), f"{id}{request.seed}")

    status, _ = run(store := MemoryStore(), answer, test="none")
    assert (status.winner, status.loser.id, status.score.runs) == (ORIGINAL, EDIT, 3)
    assert "worse than the original on fresh seeds" in shown(status)


@pytest.mark.parametrize("items", [12, 1])
def test_a_winner_that_is_worse_on_test_gives_way_to_the_original(store, tmp_path, capsys, items):
    status, _ = run(store, lambda id, request: overfitted(id, request)[:items])
    assert (status.winner, status.best, status.loser.id) == (ORIGINAL, ORIGINAL, EDIT)
    assert status.test_score == pytest.approx(sum(scores(0)[:items]) / items)
    assert status.loser.gain.mean == pytest.approx(-1)
    assert status.baselines["initial"].gain.high == 0
    said = "e0002 led on validation, but was worse than the original on test, with a gain of -1"
    assert said in shown(status)
    assert said in render_report(store, history_in(store))
    for asked, id in ((None, ORIGINAL), (EDIT, EDIT)):
        out = export_campaign(store, history_in(store), tmp_path / id, asked)
        assert f'"id": "{id}"' in (out / "experiment.json").read_text()
        assert said in capsys.readouterr().err


def test_a_workload_that_scores_the_original_itself_needs_no_second_test():
    def answer(id, request):
        return StageResult(scores=overfitted(id, request), baselines={"initial": scores(0)})

    status, asked = run(MemoryStore(), answer, SKILL)
    assert (status.winner, status.test_score) == (ORIGINAL, pytest.approx(0.055))
    assert [each.experiment for each in of_the_test(asked)] == [EDIT]
    assert run(MemoryStore(), answer, Plan())[0].winner == EDIT


@pytest.mark.parametrize("plan", [RESEARCH, SKILL])
@pytest.mark.parametrize(("failures", "winner"), [(2, EDIT), (3, ORIGINAL)])
def test_a_winner_that_keeps_failing_its_test_gives_way(plan, failures, winner):
    faults = ["boom"] * failures

    def answer(id, request):
        return faults.pop() if faults and (id, request.stage) == (EDIT, "test") else scores(id == EDIT)

    status, _ = run(MemoryStore(), answer, plan)
    assert status.winner == winner
    assert ("failed its test (boom)" in shown(status)) == (winner == ORIGINAL)


def test_a_test_that_fails_for_both_blames_neither():
    with pytest.raises(CampaignFailed, match="the test of e0002 failed"):
        run(MemoryStore(), lambda id, request: "down" if request.stage == "test" else scores(id == EDIT))


def test_a_kill_at_any_stage_changes_nothing():
    def answer(id, request):
        return scores((id == EDIT) * (-5 if request.stage == "test" else 5), f"{id}{request.seed}")

    whole, asked = run(MemoryStore(), answer)
    assert whole.loser
    for last in asked:

        def dying(id, request, last=last):
            if request.place == last.place:
                raise Killed
            return answer(id, request)

        with suppress(Killed):
            run(store := MemoryStore(), dying)
        status, _ = run(store, answer)
        assert (status.test, status.loser, status.test_looks) == (whole.test, whole.loser, 1)


def test_an_extension_tests_again_only_for_a_new_leader():
    def answer(id, request):
        return scores(2) if id == "e0004" else overfitted(id, request)

    run(store := MemoryStore(), answer)
    status, asked = run(store, answer, experiments=3)
    assert (status.winner, status.loser.id, of_the_test(asked)) == (ORIGINAL, EDIT, [])
    status, _ = run(store, answer, experiments=4)
    assert (status.winner, status.loser, status.test_looks) == ("e0004", None, 2)


def test_code_that_has_scored_itself_is_never_held_out(folder_store):
    assert run(MemoryStore(), noisy_gain)[0].held_out
    run(store := folder_store, noisy_gain, SELF_SCORED)
    status, _ = run(store, noisy_gain, experiments=3)
    assert (status.held_out, status.scores_itself, status.has_test_split) == (False, True, True)
    assert "no judge" in shown(status)
    assert "on the test split, self-scored" in render_report(store, history_in(store))


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, True), ({"judge": ["judge"]}, False), ({"judge": ["judge"], "sandbox": "none"}, True)],
)
def test_an_earlier_format_scored_itself_unless_a_judge_and_a_sandbox_kept_the_answers(options, expected):
    campaign = StoredCampaign(name="old", workload={"kind": "research", **options}, budget={})
    assert scored_itself(campaign) is expected


def test_an_export_gets_the_artifacts_of_the_test_of_its_own_checkpoint(store, tmp_path, monkeypatch):
    def answer(id, request):
        store.put(f"{request.place.artifacts}/made.txt", f"{request.experiment} {request.stage}".encode())
        return noisy_gain(id, request)

    def arrange(campaign, export, artifacts):
        found.append(artifacts and (artifacts / "made.txt").read_text())

    found = []
    monkeypatch.setattr("branchwork.report.export.section_of", lambda _: Section("", None, None, arrange))
    further = next(each for each in run(store, answer, experiments=3)[1] if each.view.is_further_test)
    for id in (None, ORIGINAL, "e0003", further.experiment):
        export_campaign(store, history_in(store), tmp_path / f"out-{id}", id)
    assert found == ["e0002 test", "e0001 test", None, None]
