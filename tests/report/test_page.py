"""The report, as Chromium shows it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from branchwork.agents.streams.beliefs import Beliefs, save_beliefs
from branchwork.grpo import Recipe
from branchwork.grpo.logs import record, write_metrics, write_trajectories
from branchwork.grpo.tasks import Task, start_conversation
from branchwork.ledger.events import Closed
from branchwork.ledger.log import Ledger
from branchwork.report.page import render_report, save_report
from branchwork.store.layout import CampaignKeys
from support.browser import texts
from support.simulation import Simulation, noisy_scores

MARKUP = """</title></script></svg>"'><img src=x onerror=alert(1)> $\\frac{ {{ 7*7 }} &amp; ../x"""
ESCAPES, SPELLED = "\x1b[31m\u202e\x00", "\\x1b[31m\\u202e\\x00"
SPACE = {
    "lr": {"low": 1e-5, "high": 1e-2, "log": True},
    "layers": {"low": 1, "high": 4, "type": "int"},
    "activation": {"choices": ["relu", None, [64, 64]]},
}
RIGHT = '<think>push</think><tool_call>{"name": "move", "arguments": {"direction": "Right"}}</tool_call>'


def scripted(*outcomes):
    """The outcomes of e0001, e0002 and so on: a score, or an error."""

    def outcome(proposal):
        given = outcomes[int(proposal.id[1:]) - 1]
        return given if isinstance(given, str) else [given]

    return outcome


def finish(store, *outcomes, test=(0.5, 0.7), baselines=None, **fields):
    with Simulation(store, budget={"experiments": len(outcomes)}, **fields) as simulation:
        return simulation.search(scripted(*outcomes), parallel=1, seconds=30).conclude(test, baselines)


def artifact(id, stage, name):
    return f"{CampaignKeys('trial').stage(id, stage).artifacts}/{name}"


def believe(store, agent, fields):
    save_beliefs(store, "trial", Beliefs(agent=agent, rows={"report": fields}))


def column(page, heading):
    position = texts(page, "#experiments thead th").index(heading) + 1
    return texts(page, f"#experiments tbody tr:first-child > :nth-child({position})")


def test_it_opens_with_the_winner_beside_its_baselines(folder_store, show):
    baselines = {"weak": [0.1, 0.3], "weaker": [0, 0], "close": [0.7, 0.5], "strong": [0.8, 0.9]}
    baselines = {name: scores * 4 for name, scores in baselines.items()}
    finish(folder_store, 0.2, 0.9, 0.4, test=[0.5, 0.7] * 4, baselines=baselines, space=SPACE)
    page = show()
    assert texts(page, "h1") == ["e0002 wins, with 0.6 on the test split"]
    assert texts(page, ".lede") == [
        "The 95% interval runs from 0.5106 to 0.6894. It beats the baselines weak and weaker. "
        "It loses to the baseline strong. Against the baseline close it is too close to call. "
        "The test split was looked at once."
    ]
    assert texts(page, ".contest tbody tr")[:2] == [
        "e0002 0.6 [0.5106, 0.6894]",
        "weak 0.2 [0.1106, 0.2894] +0.4 [+0.4, +0.4]",
    ]
    assert page.locator(".contest").bounding_box()["y"] < 300


def test_a_single_score_claims_no_interval_and_no_victory(folder_store, show):
    finish(folder_store, 3.0, test=[2.0], baselines={"old": [5.0]}, space={}, goal="minimize")
    page = show()
    assert texts(page, ".lede")[0].startswith(
        "There are too few scores for an interval. There are too few scores to tell it from the baseline old."
    )
    assert "lower is better" in page.inner_text("#answer")


def test_a_second_winner_is_a_second_look(folder_store, show):
    finish(folder_store, 0.1)
    with Simulation(folder_store, budget={"experiments": 2}) as simulation:
        simulation.search(scripted(0.1, 0.2))
        assert texts(show(), "h1") == ["e0001 is the winner so far, with 0.6 on the test split"]
        simulation.conclude()
    assert "looked at 2 times" in show().inner_text(".lede")


def test_a_campaign_is_shown_at_every_point_before_its_end(folder_store, show):
    def top():
        return texts(show(), ".state, h1")

    with Simulation(folder_store) as simulation:
        assert top() == ["running", "No experiment has been recorded yet"]
        first, _ = simulation.propose(), simulation.propose()
        simulation.finish(first.id, [0.25])
        assert top() == ["running", "e0001 leads so far, with 0.25 on validation"]
    page = show()
    assert texts(page, ".state, .lede b") == ["interrupted", "not been looked at"]
    assert column(page, "status") == ["accepted", "unfinished"]


def test_a_failed_campaign_says_why(folder_store, show):
    with Simulation(folder_store) as simulation:
        simulation.search(lambda _: "train exited with 1\nTraceback\nKeyError: 'lr'")
        simulation.driver.study.write(lambda _: Closed(state="failed", reason="all of them failed"))
    page = show()
    assert texts(page, "h1, aside pre") == ["No experiment has succeeded", "all of them failed"]
    assert texts(page, "#e0001 details") == ["train exited with 1: KeyError: 'lr'"]
    page.click("#e0001 summary")
    assert "Traceback" in page.inner_text("#e0001 details")


def test_the_table_sorts_by_value_with_blanks_last_and_errors_attached(folder_store, show):
    finish(folder_store, 9.0, "broken", -3.0, 10.0, 2e-7)
    page = show()
    page.click("#experiments button:text-is('score')")
    assert column(page, "score") == ["-3", "2e-07", "9", "10", ""]
    page.keyboard.press("Enter")
    assert column(page, "score") == ["10", "9", "2e-07", "-3", ""]
    assert texts(page, "#experiments tbody:last-child summary") == ["broken"]


@pytest.mark.parametrize("experiments", [6, 120])
def test_a_mark_leads_to_its_row(folder_store, show, experiments):
    with Simulation(folder_store, budget={"experiments": experiments}) as simulation:
        winner = simulation.search(seconds=5).conclude().history.chosen.winner
    page = show()
    page.click(f"#lineage a[href='#{winner}'] circle:last-child")
    expect(page.locator(f"#{winner}:target")).to_be_in_viewport(timeout=60_000)


def test_agents_beliefs_are_grouped_and_long_lists_cut_short(folder_store, show):
    finish(folder_store, 0.5)
    believe(folder_store, "gp", {"lengthscale.x": 0.5, "lengthscale.y": 2.0, "noise": None})
    believe(folder_store, "cluster", {"labels": [1] * 5000, "sizes": [4999, 1], "loadings": [[0.5] * 9] * 2})
    page = show()
    shown = " ".join(page.inner_text("#beliefs").split())
    assert "Length scales x 0.5 y 2" in shown
    assert "1, 1, … (5,000 in all) loadings 2 lists of 9" in shown
    assert page.locator("div:has(> h4:text('Length scales')) rect").first.get_attribute("width") == "25.00%"


def optimize(store):
    finish(store, 0.2, 0.4, workload="metabbo", search={"traces": 1}, baselines={"de": [0.3, 0.4]})
    for id in ("e0001", "e0002"):
        curve = [{"episode": n, "targets_reached": n / 10} for n in (1, 2, 3)]
        store.put(artifact(id, "train", "training.json"), json.dumps({"format": 1, "curve": curve}).encode())
    anytime = {
        "format": 1,
        "evaluations": [1, 100, 10_000],
        "ecdf": {"winner": [0, 0.1, 0.6], "de": [0, 0.2, 0.35]},
        "mean_ranks": {"de": 1.75, "winner": 1.25},
    }
    store.put(artifact("e0002", "test", "anytime.json"), json.dumps(anytime).encode())


def test_metabbo_adds_ecdfs_ranks_and_the_training_along_the_lineage(folder_store, show):
    optimize(folder_store)
    page = show()
    assert texts(page, "#ranks > *") == ["winner", "1.25", "de", "1.75"]
    lines = page.locator("#metabbo polyline")
    assert lines.all_text_contents() == ["de", "winner", "e0002", "e0001"]
    assert lines.nth(1).get_attribute("points") == "4.00,96.00 50.00,80.67 96.00,4.00"
    assert page.locator("aside").count() == 0


def play(store, name="first", thought="push"):
    """One game that is won in two moves after a blocked one, and one that is given up."""
    finish(store, 0.5, workload="grpo")
    start, games = {"initial_state": "######\n#@_$.#\n######"}, []
    won = [
        RIGHT.replace("Right", "Up").replace("push", thought),
        RIGHT,
        RIGHT,
        "<answer>Right Right</answer>",
    ]
    for id, turns in ((name, won), ("second", ["<answer>Up</answer>"])):
        game = start_conversation(Recipe(), Task(id, start))
        for turn in turns:
            game.respond(turn)
        games.append(record(id, game.episode, pictures=id == "second"))
    steps = [{"phase": "grpo", "step": n, "reward": n / 2, "success": n / 4} for n in (1, 2, 3)]
    write_metrics(Path(store.url, artifact("e0001", "train", "")), [{"phase": "warm", "step": 1}, *steps])
    write_trajectories(Path(store.url, artifact("e0001", "test", "")), "test", games)


def test_grpo_adds_reward_curves_and_a_replay_to_step_through(folder_store, show):
    play(folder_store)
    page = show()
    assert page.locator("#grpo polyline").first.get_attribute("points") == "4.00,96.00 50.00,50.00 96.00,4.00"
    assert "solved 1 of 2 test puzzles" in page.inner_text("#grpo")
    rows = []
    for _ in range(6):
        rows.append(page.locator(".board:visible").get_attribute("aria-label").splitlines()[1])
        page.click("[open] button:text-is('Next')")
    assert rows == ["#@_$.#", "#@_$.#", "#_@$.#", "#__@*#", "#__@*#", "#__@*#"]
    assert texts(page, ".written:visible") == ["<answer>Right Right</answer>"]
    page.click(".replay:last-child summary")
    assert page.locator("img:visible").evaluate("picture => picture.naturalWidth") > 0


def test_grpo_on_a_task_of_ones_own_shows_reward_parts_lengths_kl_and_transcripts(folder_store, show):
    task = {"reward": "support.own_tasks:letters", "tools": ["support.own_tasks:scale"]}
    finish(folder_store, 0.5, workload={"kind": "grpo", **task})
    games = []
    for rewards in ({}, {"correct": 1, "called": 0.5}):
        game = start_conversation(Recipe(**task), Task(str(len(games)), {"prompt": MARKUP}))
        game.respond('{"name": "scale", "arguments": {"number": 2}}')
        game.respond("Two.")
        game.episode.rewards = rewards
        games.append(record(str(len(games)), game.episode, pictures=False))
    scored = {"reward": 1, "reward_correct": 1, "reward_called": 0, "kl": 0.1}
    steps = [
        {"phase": "grpo", "step": n, "tokens": 9, "skipped": 0, **(scored if n != 2 else {})}
        for n in (1, 2, 3)
    ]
    write_metrics(Path(folder_store.url, artifact("e0001", "train", "")), steps)
    write_trajectories(Path(folder_store.url, artifact("e0001", "test", "")), "test", games)
    page = show()
    section = page.inner_text("#grpo")
    assert page.locator("#grpo polyline").count() == 5
    assert all(title in section for title in ("reward: called", "tokens written", "KL from the reference"))
    assert texts(page, ".transcript summary") == [
        "1 reward 1.5: correct 1, called 0.5",
        "0 no reward: every reward was None or NaN",
    ]
    assert texts(page, ".transcript[open] pre")[::2] == [MARKUP, "2.0"]


@pytest.mark.parametrize("damage", [None, b"", b"[1]", b'{"format": 2}', b"\xff" * 40 + b"PAR1"])
@pytest.mark.parametrize(
    ("run", "key"),
    [
        (optimize, artifact("e0001", "train", "training.json")),
        (optimize, artifact("e0002", "test", "anytime.json")),
        (play, artifact("e0001", "train", "metrics.json")),
        (play, artifact("e0001", "test", "rollouts/test.parquet")),
    ],
    ids=["training", "anytime", "metrics", "rollouts"],
)
def test_a_missing_or_damaged_artifact_is_named_and_the_rest_is_shown(folder_store, run, key, damage):
    run(folder_store)
    folder_store.delete(key)
    if damage is not None:
        folder_store.put(key, damage)
    page = render_report(folder_store, Ledger.of(folder_store, "trial").history)
    assert re.findall(r"(\S+) is (missing|damaged)", page) == [
        (f"<li>{key}", "missing" if damage is None else "damaged")
    ]
    assert re.search('<section id="(metabbo|grpo)">', page)


def test_users_text_stays_text_in_names_params_and_errors(folder_store, show):
    text = MARKUP + ESCAPES
    space = {text: {"choices": [text]}, f"log {text}": SPACE["lr"]}
    finish(folder_store, 0.5, text, space=space, baselines={text: [0.1, 0.2]})
    believe(folder_store, text, {text: text})
    page = show()
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 1
    places = ".contest th, #answer dt, #answer dd, .chart .x, #experiments button, #e0001 td, summary, .agent"
    for place in places.split(", "):
        assert MARKUP + SPELLED in page.locator(place).all_text_contents(), place
    assert not set("\x1b\u202e\x00") & set(page.content())


def test_users_text_stays_text_in_items_and_turns(folder_store, show):
    play(folder_store, name=MARKUP + ESCAPES, thought=MARKUP)
    page = show()
    assert page.locator(".replay b").first.text_content() == MARKUP + SPELLED
    assert MARKUP in page.locator(".written").first.text_content()
    assert page.locator("img:not(.board)").count() == 0


def test_the_policy_stops_any_script_but_the_page_s_own(folder_store, tab, tmp_path):
    history = finish(folder_store, 0.5).history
    page = render_report(folder_store, history).replace("<main>", "<script>window.ran = true</script><main>")
    (file := tmp_path / "tampered.html").write_bytes(page.encode())
    tab.goto(file.as_uri())
    assert tab.evaluate("window.ran") is None


def test_it_fits_a_phone_and_follows_the_colour_scheme(folder_store, show):
    space = SPACE | {"w" * 200: {"choices": ["v" * 200, "u" * 200]}}
    with Simulation(folder_store, space=space) as simulation:
        simulation.search(lambda p: "e" * 500 if p.id == "e0002" else noisy_scores(p), seconds=5)
        simulation.conclude(baselines={"b" * 200: [0.123456, 0.2]})
    page = show()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for scheme, is_light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        style = page.evaluate("(s => [s.backgroundColor, s.color])(getComputedStyle(document.body))")
        paper, ink = (int(re.search(r"\d+", colour)[0]) for colour in style)
        assert (paper > 200, ink > 200) == (is_light, not is_light)


def test_it_is_saved_in_the_store(folder_store):
    history = finish(folder_store, 0.5).history
    assert (
        Path(save_report(folder_store, history)).read_bytes() == render_report(folder_store, history).encode()
    )


def test_it_loads_no_heavy_library():
    code = "import sys, branchwork.report.page; print({'torch', 'ray', 'prefect', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
