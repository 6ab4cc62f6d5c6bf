"""The artifacts of a run."""

import re

from markdown_it import MarkdownIt

from branchwork.tasks.report import artifact_key, leaderboard, outcome, summary
from support import edited_original as edited
from support.simulation import MemoryStore, Simulation

HOSTILE = "``<b>a|b</b>\n\n# [c](d)"


def test_the_leaderboard_ranks_successes_by_the_goal_and_lists_failures_last():
    scores = iter([[3], "broke", [1], [2]])
    with Simulation(MemoryStore(), goal="minimize", budget={"experiments": 4}) as run:
        run.search(lambda _: next(scores))

    assert [(row["rank"], row["id"], row["score"]) for row in leaderboard(run.history)] == [
        (1, "e0003", 1),
        (2, "e0004", 2),
        (3, "e0001", 3),
        ("", "e0002", ""),
    ]


def test_the_winner_comes_first_with_the_validation_that_chose_it():
    scores, again = iter([[2 / 3], [1 / 3]]), {"e0001": [0.1], "e0002": [1 / 7]}
    with Simulation(MemoryStore(), budget={"experiments": 2}) as run:
        run.search(lambda _: next(scores), parallel=1).conclude(again=again.get)

    rows = [
        [row[key] for key in ("id", "status", "score", "second validation")]
        for row in leaderboard(run.history)
    ]
    assert rows == [["e0002", "winner", 0.3333, 0.1429], ["e0001", "accepted", 0.6667, 0.1]]


def test_names_that_differ_have_keys_that_differ():
    keys = [artifact_key(name, "report") for name in ("my-sweep", "My_Sweep", "my_sweep", "My-Sweep")]

    assert (keys[0], len(set(keys))) == ("my-sweep-report", 4)
    assert all(re.fullmatch("[a-z0-9-]+", key) for key in keys)


def test_users_text_stays_text_in_the_summary():
    with Simulation(store := MemoryStore(), space={"x": {"choices": [HOSTILE, HOSTILE * 2]}}) as run:
        run.search().conclude(baselines={HOSTILE: [0.1, 0.2]})

    page = MarkdownIt().enable("table").render(summary(store, run.history))

    assert "<td><code>``&lt;b&gt;a|b&lt;/b&gt;  # [c](d)</code></td>\n<td>0.15</td>" in page
    assert "<b>" not in page
    assert "<a " not in page


def test_an_original_that_wins_on_a_self_scored_test_is_shown_as_that():
    edited.run(store := MemoryStore(), edited.overfitted, edited.SELF_SCORED)
    history = edited.history_in(store)

    assert [(row["id"], row["status"]) for row in leaderboard(history)] == [
        ("e0001", "winner"),
        ("e0002", "accepted"),
    ]
    for text in (outcome(store, history), summary(store, history)):
        for part in ("on the test split", "e0002 led on validation", "the code scores itself"):
            assert part in text
