"""Where a campaign stands."""

from collections import Counter
from typing import Literal

from branchwork.config.base import Frozen
from branchwork.config.campaign import Budget, Goal
from branchwork.config.space import Params
from branchwork.ledger.events import Baseline, Chosen, Estimate, Recorded, Tested
from branchwork.ledger.history import History
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys
from branchwork.store.lease import current_driver
from branchwork.study.winner import pareto_front


class Status(Frozen):
    """What `branchwork status --json` prints."""

    name: str
    state: Literal["running", "interrupted", "finished", "failed", "open"]
    """A study is always `open`, since anyone may tell it more."""
    reason: str | None
    """Why it failed or was interrupted, where that is known."""
    driver: str | None
    goal: Goal
    budget: Budget
    seconds: float
    """Running time, up to the last entry of the ledger."""
    accepted: int
    rejected: int
    failed: int
    stopped: int = 0
    """Ended early by `search.stop`."""
    given_up: int = 0
    """Trials of a study that will never be told."""
    in_flight: tuple[str, ...]
    best: str | None
    """The best so far on validation."""
    best_score: float | None
    winner: str | None
    params: Params | None
    """The winner's."""
    test_score: float | None
    test: Estimate | None
    baselines: dict[str, Baseline]
    test_looks: int
    held_out: bool = True
    """Whether the final score comes from data that the search never saw. If not, it is a validation score."""
    code_changes: tuple[str, ...] = ()
    """The first experiment that each later version of the workload's code scored."""
    pareto: tuple[str, ...] = ()
    """With `objectives`: the Pareto front, best score first."""
    tokens: int = 0
    cost: float = 0
    report: str | None
    """Where the report of a finished campaign is."""

    @property
    def is_live(self) -> bool:
        """Whether more results may come at any moment."""
        return self.state in ("running", "open")

    @property
    def recorded(self) -> int:
        return self.accepted + self.rejected + self.failed + self.stopped


def status_of(store: Store, history: History) -> Status:
    campaign, closed, best, test = history.campaign, history.closed, history.best, history.test
    driver = None if closed or campaign.is_study else current_driver(store, campaign.name)
    counts = Counter(experiment.result.status for experiment in history.experiments.values())
    winner = history.winner
    idle: Literal["open", "interrupted"] = "open" if campaign.is_study else "interrupted"
    finals = filter(None, (history.chosen, *history.looks.values()))
    spenders: list[Recorded | Chosen | Tested] = [
        *(each.result for each in history.records.values()),
        *finals,
    ]
    return Status(
        name=campaign.name,
        state=closed.state if closed else "running" if driver else idle,
        reason=closed.reason if closed else None,
        driver=str(driver) if driver else None,
        goal=campaign.goal,
        budget=campaign.budget,
        seconds=history.clock,
        accepted=counts["accepted"],
        rejected=counts["rejected"],
        failed=counts["failed"],
        stopped=counts["stopped"],
        given_up=len(history.given_up),
        in_flight=tuple(history.unfinished),
        best=best.id if best else None,
        best_score=best.score if best else None,
        winner=winner,
        params=history.proposals[winner].params if winner else None,
        test_score=test.score.mean if test else None,
        test=test.score if test else None,
        baselines=test.baselines if test else {},
        test_looks=len(history.looks),
        held_out=history.final_test == "held-out",
        code_changes=tuple(history.codes.values())[1:],
        tokens=sum(each.tokens for each in spenders),
        cost=sum(each.cost for each in spenders),
        pareto=tuple(each.id for each in pareto_front(history)),
        report=f"{store.url}/{CampaignKeys(campaign.name).report}" if history.finished else None,
    )
