"""Report: the HTML file in the store, and the leaderboard and a summary as artifacts of the run."""

import re
import shlex

from prefect import task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE

from branchwork.driving.driver import Driver
from branchwork.report.page import save_report
from branchwork.report.status import status_of
from branchwork.report.wording import interval, number, params_text
from branchwork.search.history import History
from branchwork.store import Store

LEADERBOARD_ROWS = 50


@task(cache_policy=NO_CACHE)
def report(driver: Driver) -> str:
    """Returns where it is."""
    return publish(driver.job.store, driver.history)


def publish(store: Store, history: History) -> str:
    """An artifact's key is the same in every run of a campaign, so the UI keeps its versions together."""
    place, name = save_report(store, history), history.campaign.name
    key = name.lower().replace("_", "-")
    create_table_artifact(leaderboard(history), f"{key}-leaderboard", f"The best of `{name}` on validation")
    create_markdown_artifact(summary(store, history), f"{key}-report", f"The outcome of `{name}`")
    return place


def leaderboard(history: History) -> list[dict[str, object]]:
    return [
        {
            "rank": rank,
            "id": experiment.id,
            "score": experiment.result.score,
            "status": experiment.result.status,
            "trace": experiment.proposal.trace,
            "parents": " + ".join(experiment.proposal.parents),
            "params": params_text(experiment.proposal.params),
        }
        for rank, experiment in enumerate(history.top(LEADERBOARD_ROWS), 1)
    ]


def summary(store: Store, history: History) -> str:
    """Of a finished campaign. It has no link to the page, since a signed one would carry the key's id."""
    status = status_of(store, history)
    assert status.test is not None
    rows = [f"| {status.winner}, the winner | {number(status.test.mean)} | {interval(status.test)} | |"]
    for name, baseline in status.baselines.items():
        gain = f"{number(baseline.gain.mean, '+')} {interval(baseline.gain, '+')}"
        cell = _code(name).replace("|", r"\|")
        rows.append(f"| {cell} | {number(baseline.score.mean)} | {interval(baseline.score)} | {gain} |")
    command = shlex.join(["branchwork", "report", status.name, "--store", store.url])
    return "\n".join(
        [
            f"# {_code(status.name)}",
            f"Experiments: {status.accepted} accepted, {status.rejected} rejected, {status.failed} failed.",
            f"Winner: **{status.winner}**, with {_code(params_text(status.params or {}) or 'no params')}.",
            "",
            f"| on the test split, to {status.goal} | score | 95% interval | winner's gain |",
            "| --- | --- | --- | --- |",
            *rows,
            "",
            f"The full report is {_code(str(status.report))}. For a copy, run {_code(command)}.",
        ]
    )


def _code(text: str) -> str:
    """A code span, inside which Markdown and HTML mean nothing."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.splitlines())} {fence}"
