"""Report: the HTML file in the store, and the leaderboard and a summary as artifacts of the run."""

import hashlib
import json
import shlex

from prefect import task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE

from branchwork.campaign.driver import Driver
from branchwork.campaign.prepare import Setup
from branchwork.ledger.events import Estimate
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.report.links import campaign_path, checkpoint_path, experiment_path
from branchwork.report.page import save_report
from branchwork.report.status import Status, status_of
from branchwork.report.wording import error_summary, interval, number, params_text, rerun_text
from branchwork.runtime.outages import despite_outages
from branchwork.store import Store
from branchwork.tasks.markdown import code, links, table

LEADERBOARD_ROWS = 50
FAILURES_SHOWN = 10


@task(cache_policy=NO_CACHE)
def report(driver: Driver) -> str:
    """Returns where it is."""
    return publish(driver.setup, driver.history)


def publish(setup: Setup, history: History) -> str:
    """An artifact's key is the same in every run of a campaign, so the UI keeps its versions together."""
    place, name = save_report(setup.store, history), history.campaign.name
    publish_leaderboard(history)
    text, key = summary(setup.store, history, setup.settings.ui_url), artifact_key(name, "report")
    despite_outages(lambda: create_markdown_artifact(text, key, f"The outcome of `{name}`"))
    return place


def publish_leaderboard(history: History) -> None:
    name = history.campaign.name
    about = f"The best of `{name}` on validation, to {history.campaign.goal}, and then its latest failures."
    if history.chosen and history.chosen.scores:
        about += (
            f" The best few were validated again with a new seed, and that chose {history.chosen.winner}."
        )
    if rows := leaderboard(history):
        despite_outages(lambda: create_table_artifact(rows, artifact_key(name, "leaderboard"), about))


def publish_rerun(history: History, id: str, ui_url: str | None) -> None:
    name, rerun = history.campaign.name, history.records[id]
    rows = [
        [each.id, code(error_summary(each.result.error)) if each.result.error else repr(each.result.score)]
        for each in (history.experiments[str(rerun.proposal.rerun_of)], rerun)
    ]
    parts = [
        f"# {code(name)} {id}",
        code(f"{id} {rerun_text(history, id)}"),
        table(["experiment", "score"], rows),
        links(ui_url, {f"Open {id}": experiment_path(name, id)}),
    ]
    despite_outages(lambda: create_markdown_artifact("\n\n".join(parts), artifact_key(name, "rerun")))


def artifact_key(name: str, kind: str) -> str:
    """A key has only small letters, digits and dashes, so any other name gets a hash to keep it apart."""
    plain = name.lower().replace("_", "-")
    mark = "" if plain == name else f"-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    return f"{plain}{mark}-{kind}"


def leaderboard(history: History) -> list[dict[str, object]]:
    """The winner, the rest by their first score, and the latest failures."""
    chosen, ranked = history.chosen, history.top(len(history.experiments))
    winner = history.winner
    ranked.sort(key=lambda experiment: experiment.id != winner)
    failed = [each for each in history.experiments.values() if each.result.status == "failed"]

    def row(rank: int | str, experiment: Experiment) -> dict[str, object]:
        result = experiment.result
        cells: dict[str, object] = {
            "rank": rank,
            "id": experiment.id,
            "status": "winner" if experiment.id == winner else result.status,
            "score": _rounded(experiment.score),
        }
        if chosen and chosen.scores:
            cells["second validation"] = _rounded(chosen.scores.get(experiment.id))
        cells["params"] = params_text(experiment.proposal.params)
        cells |= {"trace": experiment.proposal.trace, "parents": " + ".join(experiment.proposal.parents)}
        return cells | ({"error": error_summary(result.error) if result.error else ""} if failed else {})

    return [
        *(row(rank, experiment) for rank, experiment in enumerate(ranked[:LEADERBOARD_ROWS], 1)),
        *(row("", experiment) for experiment in failed[-FAILURES_SHOWN:]),
    ]


def outcome(store: Store, history: History) -> str:
    """Of a finished campaign, in one line."""
    result, split = _final_score(status := status_of(store, history))
    score = f"{number(result.mean)} {interval(result)}".rstrip()
    counts = f"{status.recorded} recorded, {status.failed} failed"
    sentence = f"The winner is {status.winner}, with {score} on {split} ({counts})."
    return " ".join([sentence, *(f"Note: {caveat}." for caveat in status.caveats)])


def summary(store: Store, history: History, ui_url: str | None = None) -> str:
    """Of a finished campaign. Its links lead to `branchwork ui`, since a signed one would carry a key."""
    result, split = _final_score(status := status_of(store, history))
    name, winner = status.name, str(status.winner)
    rows = [[f"{winner}, the winner", number(result.mean), interval(result), ""]]
    for label, baseline in status.baselines.items():
        gain = f"{number(baseline.gain.mean, '+')} {interval(baseline.gain, '+')}"
        rows.append([code(label), number(baseline.score.mean), interval(baseline.score), gain])
    places = {
        "Open the report": campaign_path(name),
        "The winner's files": f"{experiment_path(name, winner)}#files",
        "Download its checkpoint": checkpoint_path(name, winner),
    }
    counts = f"{status.accepted} accepted, {status.rejected} rejected, {status.failed} failed"
    stopped = f", {status.stopped} stopped early" if status.stopped else ""
    pending = f", {status.pending} pending" if status.pending else ""
    command = shlex.join(["branchwork", "report", name, "--store", store.url])
    parts = [
        f"# {code(name)}",
        links(ui_url, places),
        f"Experiments: {counts}{stopped}{pending}.",
        f"Winner: **{winner}**, with the params {code(json.dumps(status.params, ensure_ascii=False))}.",
        table([f"on {split}, to {status.goal}", "score", "95% interval", "winner's gain"], rows),
        *(f"Note: {code(caveat)}" for caveat in status.caveats),
        f"The full report is {code(str(status.report))}. For a copy, run {code(command)}.",
    ]
    return "\n\n".join(parts)


def _final_score(status: Status) -> tuple[Estimate, str]:
    """The winner's score, and what it was measured on."""
    assert status.score is not None, "a finished campaign has a winner"
    result = status.test if status.test and (status.has_test_split or not status.confirmed) else status.score
    if result is status.score and result.low == result.high:
        result = Estimate(mean=result.mean)
    return result, "the test split" if status.has_test_split else "validation"


def _rounded(score: float | None) -> float | str:
    return "" if score is None else float(number(score))
