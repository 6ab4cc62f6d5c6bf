"""The artifacts of a run."""

from markdown_it import MarkdownIt

from branchwork.tasks.report import leaderboard, summary
from support.simulation import MemoryStore, Simulation

HOSTILE = "``<b>a|b</b>\n\n# [c](d)"


def test_the_leaderboard_ranks_successes_by_the_goal():
    scores = iter([[3], "broke", [1], [2]])
    with Simulation(MemoryStore(), goal="minimize", budget={"experiments": 4}) as run:
        run.search(lambda _: next(scores))

    assert [(row["rank"], row["id"], row["score"]) for row in leaderboard(run.history)] == [
        (1, "e0003", 1),
        (2, "e0004", 2),
        (3, "e0001", 3),
    ]


def test_users_text_stays_text_in_the_summary():
    with Simulation(store := MemoryStore(), space={"x": {"choices": [HOSTILE, HOSTILE * 2]}}) as run:
        run.search().conclude(baselines={HOSTILE: [0.1, 0.2]})

    page = MarkdownIt().enable("table").render(summary(store, run.history))

    assert "<td><code>``&lt;b&gt;a|b&lt;/b&gt;  # [c](d)</code></td>\n<td>0.15</td>" in page
    assert "<b>" not in page
    assert "<a " not in page
