"""What the report says of metrics, curves, trade-offs, and of results that could mislead."""

import re
from dataclasses import replace

import pytest

from branchwork.ledger.events import Recorded, Stopped
from branchwork.report import markers
from branchwork.report.page import render_report
from branchwork.store.layout import CampaignKeys
from branchwork.store.results import StageResult
from branchwork.workloads import Plan
from support.browser import texts
from support.simulation import MemoryStore, Simulation, rerun
from support.watched import report_curves, trained

SIX = (0.5, 0.7, 0.6, 0.6, 0.5, 0.7)
ROOTS = {"search": {"inherit": False}}


def run(store, *outcomes, **fields):
    simulation = Simulation(store, budget={"experiments": len(outcomes)}, **fields)
    with simulation:
        return (
            simulation.search(lambda each: outcomes[int(each.id[1:]) - 1], parallel=1).conclude(SIX).history
        )


def measured(score, **metrics):
    return StageResult(scores=[score], metrics=metrics)


def test_it_shows_metrics_curves_and_which_parameter_matters(folder_store, show):
    winner = trained(folder_store, experiments=40, **ROOTS).chosen.winner
    page = show()
    assert texts(page, "#metrics dt") == ["val_acc", "latency_ms"]
    assert texts(page, "#experiments th.metrics") == ["val_acc", "latency_ms"]
    assert texts(page, "#curves figcaption") == ["val_acc", "loss"]
    assert texts(page, "#curves .legend li")[0] == winner
    assert texts(page, "#importance dt")[0] == "lr"
    assert ["not clear of chance" in text for text in texts(page, "#importance dd")[:2]] == [False, True]
    assert page.locator("#lineage").count() == 0


def test_a_curve_and_the_agent_s_beliefs_are_shown_while_a_step_runs(folder_store, show):
    with Simulation(folder_store) as simulation:
        simulation.finish(simulation.propose().id, [0.25])
        report_curves(folder_store, simulation.propose().id, {"loss": {1: 3.0, 2: 2.0, 3: None, 4: 1.0}})
        page = show()
    assert texts(page, "#curves .legend li") == ["e0002, in flight"]
    assert page.locator("#curves polyline").count() == 2
    assert "believes now" in page.inner_text("#beliefs")
    assert "best score seen 0.25" in texts(page, "#beliefs")[0]
    assert "too few experiments to tell" in page.inner_text("#importance")


def test_a_damaged_curve_is_named_and_the_others_are_drawn(folder_store):
    history = trained(folder_store, experiments=3)
    folder_store.put(CampaignKeys("trial").stage("e0002", "train").progress, b"[1]")
    page = render_report(folder_store, history)
    assert re.findall(r"curves of (\w+) are damaged", page) == ["e0002"]
    assert '<section id="curves">' in page


def test_the_pareto_front_leaves_out_what_is_beaten_or_breaks_a_limit(folder_store, show):
    sizes = {0.5: 1, 0.4: 2, 0.8: 3, 0.7: 30, 0.6: 2}
    run(
        folder_store,
        *(measured(score, size=size, ms=1) for score, size in sizes.items()),
        measured(0.55, size=0, ms=9),
        objectives={"size": "minimize"},
        constraints={"ms": {"max": 5}},
        **ROOTS,
    )
    page = show()
    assert texts(page, "#pareto tbody th") == ["e0003", "e0005", "e0001"]
    assert texts(page, "#pareto .x") == ["size, lower is better", "ms"]
    assert texts(page, "#e0006 .error") == ["It cannot win, since it breaks the constraint on ms (9)."]


def test_a_stopped_experiment_says_why_and_is_no_failure(folder_store, show):
    with Simulation(folder_store, **ROOTS) as simulation:
        simulation.finish(simulation.propose().id, [0.5])
        report_curves(folder_store, simulation.propose().id, {"loss": {1: 3.0, 2: 2.5}})
        simulation.driver.study.write(lambda _: Stopped(id="e0002", step=2, value=2.5, bar=1))
        simulation.driver.study.write(lambda _: Recorded(id="e0002", status="stopped"))
    page = show()
    assert texts(page, "#e0002 .error") == ["It was stopped at step 2 with 2.5, where 1 was needed."]
    assert texts(page, "#scores .legend li") == ["1 accepted", "1 stopped early"]
    assert page.locator("#scores text.y").all_text_contents() == ["0.5", "stopped"]
    assert page.locator("#curves .stopped rect").count() == 1


def test_changed_code_short_scores_and_reruns_are_pointed_out(folder_store, show):
    run(folder_store, [0.1] * 3, [0.2] * 3)
    run(folder_store, None, None, [0.3] * 3, [0.4] * 3, [0.9], code="second", plan=Plan(inherits=True))
    rerun(folder_store, "e0003", "token", lambda _: [0.35] * 3, code="second", budget={"experiments": 5})
    page = show()
    assert "changed before e0003" in texts(page, "#code-changes")[0]
    assert texts(page, "#e0005 .error") == ["It cannot win, since it has only 1 of 3 scores."]
    assert texts(page, "#reruns li") == ["e0003-r1 scored 0.35, and e0003 scored 0.3: not reproduced."]


def test_a_gain_that_is_not_paired_is_not_called_paired(folder_store, show):
    with Simulation(folder_store, budget={"experiments": 1}) as simulation:
        simulation.search().conclude(SIX, {"shorter": SIX[:5]})
    answer = show().inner_text("#answer")
    assert re.findall(r"\w*paired", answer) == ["unpaired", "unpaired"]


@pytest.mark.parametrize(("final_test", "score"), [("validation", "0.6"), ("none", "0.25")])
def test_without_a_test_split_the_result_is_called_a_validation_score(folder_store, show, final_test, score):
    simulation = Simulation(folder_store, budget={"experiments": 1})
    simulation.setup = replace(simulation.setup, final_test=final_test)
    with simulation:
        simulation.search(lambda _: [0.25]).conclude(SIX)
    page = show()
    assert texts(page, "h1, .lede b") == [f"e0001 wins, with a validation score of {score}", "no test split"]


def test_a_large_campaign_shows_a_sample_with_its_best_and_says_so(monkeypatch):
    for name, value in {"MOST_SHOWN": 50, "_BEST": 5, "_LATEST": 5, "_SAMPLED": 10}.items():
        monkeypatch.setattr(markers, name, value)
    history = trained(store := MemoryStore(), experiments=100)
    page = render_report(store, history)
    rows = set(re.findall(r'<tbody id="(\w+)"', page))
    assert {each.id for each in history.top(5)} | {"e0001", "e0100"} <= rows
    assert f"{len(rows)} of 100" in page
    assert len(rows) <= 20
    assert set(re.findall(r'href="#(e\d+)"', page)) == rows
