"""A campaign's status and ledger as terminal tables."""

from rich.console import Group, RenderableType
from rich.text import Text

from branchwork.cli.output import plain, table
from branchwork.config.units import spell_seconds
from branchwork.report.status import Status
from branchwork.report.wording import budget_text, error_summary, interval, number, params_text
from branchwork.search.history import History

STYLES = {
    "accepted": "green",
    "finished": "green",
    "running": "cyan",
    "rejected": "dim",
    "interrupted": "yellow",
    "failed": "red",
}


def styled(word: str) -> Text:
    return Text(word, STYLES[word])


def status_view(status: Status) -> RenderableType:
    facts = {
        "Driver": status.driver,
        "Reason": status.reason,
        "Budget": f"{budget_text(status.budget)}; ran for {spell_seconds(status.seconds)}",
        "Recorded": f"{status.accepted} accepted, {status.rejected} rejected, {status.failed} failed",
        "In flight": " ".join(status.in_flight),
        "Best": status.best and f"{status.best}, {number(status.best_score)} on validation",
        "Winner": status.winner and f"{status.winner}  {params_text(status.params or {})}",
        "Test looks": status.test_looks,
        "Report": status.report,
    }
    lines = [Text.assemble((f"{label:11}", "dim"), plain(fact)) for label, fact in facts.items() if fact]
    return Group(Text.assemble((status.name, "bold"), " ", styled(status.state)), *lines, *_test_view(status))


def _test_view(status: Status) -> list[RenderableType]:
    if status.test is None:
        return []
    columns = [
        f"test ({'higher' if status.goal == 'maximize' else 'lower'} is better)",
        "score",
        "95% interval",
    ]
    rows = [[f"{status.winner} (winner)", number(status.test.mean), interval(status.test)]]
    for name, baseline in status.baselines.items():
        score, gain = baseline.score, baseline.gain
        rows.append([name, number(score.mean), interval(score), number(gain.mean, "+"), interval(gain, "+")])
    return ["", table([*columns, "winner's gain", "95% interval"] if status.baselines else columns, rows)]


def ledger_view(history: History) -> RenderableType:
    return table(
        ["id", "trace", "parents", "status", "score", "params", "error"],
        (
            [
                experiment.id,
                experiment.proposal.trace,
                " ".join(experiment.proposal.parents),
                styled(experiment.result.status),
                number(experiment.result.score),
                params_text(experiment.proposal.params),
                experiment.result.error and error_summary(experiment.result.error),
            ]
            for experiment in history.experiments.values()
        ),
    )
