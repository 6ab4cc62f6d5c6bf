"""Where a campaign stands."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from branchwork.config.base import Frozen
from branchwork.config.campaign import Budget, Goal
from branchwork.config.space import Params
from branchwork.ledger.events import Baseline, Chosen, Estimate, Loser, Recorded, Score, StartPoint
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.ledger.runs import failures_of
from branchwork.report.caveats import caveats_of, loser_of
from branchwork.report.jobs import StageJob, clock_now, jobs_of
from branchwork.report.outlook import more_budget_text
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys
from branchwork.store.lease import current_driver
from branchwork.store.spending import Expense
from branchwork.study.more_budget import MoreBudget, more_budget
from branchwork.study.time_left import time_left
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
    steps: float = 0
    """What the recorded runs have spent, as `budget.steps` counts it."""
    seconds_left: float | None = None
    """An estimate, without the final test and time in a cluster's queue. None if unknown.

    If the campaign is interrupted, it is for once it is resumed.
    """
    accepted: int
    rejected: int
    failed: int
    stopped: int = 0
    """Ended early by `search.stop`."""
    pending: int = 0
    """Those whose gain has yet to be confirmed."""
    given_up: int = 0
    """Trials of a study that will never be told."""
    in_flight: tuple[str, ...]
    jobs: tuple[StageJob, ...] = ()
    """The stages that are with a cluster. Unless it is `running`, as its driver last saw them."""
    best: str | None
    """The winner, or until there is one the best so far on validation."""
    best_score: float | None
    """The mean of `score`."""
    score: Score | None = None
    """That of `best` on validation, with a 95% interval if it is `confirmed`."""
    confirmed: bool = False
    """Whether `score` comes from runs that had no part in the choice. If not, luck may have raised it."""
    failed_runs: int = 0
    """How many runs of `best` failed on a fresh seed. `score` is of the others."""
    tied: tuple[str, ...] = ()
    """The finalists that cannot be told from the winner."""
    start: StartPoint | None = None
    """The first `start` point, and the winner's gain over it."""
    beats_start: bool | None = None
    """Whether the winner is better than that; None if the runs cannot tell."""
    winner: str | None
    params: Params | None
    """The winner's."""
    test_score: float | None
    test: Estimate | None
    baselines: dict[str, Baseline]
    test_looks: int
    has_test_split: bool = True
    """If not, the final score is a validation score."""
    scores_itself: bool = False
    """Whether code that a model wrote saw the answers or reported its own score."""
    held_out: bool = True
    """Whether the final score comes from data that the search never saw, and is not self-scored."""
    loser: Loser | None = None
    """The experiment that was best on validation, if it did so badly afterwards that the original wins."""
    caveats: tuple[str, ...] = ()
    """What a reader of the result must know, in words."""
    code_changes: tuple[str, ...] = ()
    """The first experiment that was scored after each change of the code, the files or the libraries."""
    pareto: tuple[str, ...] = ()
    """With `objectives`: the Pareto front, best score first."""
    learned_from: tuple[str, ...] = ()
    """The earlier campaigns that guide its proposals."""
    tokens: int = 0
    cost: float = 0
    more_budget: MoreBudget | None = None
    """Once it has finished: whether twice the budget is likely to give a clearly better winner."""
    advice: str | None = None
    """That in a sentence, with how to extend the campaign."""
    report: str | None
    """Where the report of a finished campaign is."""

    @property
    def is_live(self) -> bool:
        """Whether more results may come at any moment."""
        return self.state in ("running", "open")

    @property
    def jobs_waiting(self) -> int:
        return sum(bool(job.waiting) for job in self.jobs)

    @property
    def recorded(self) -> int:
        return self.accepted + self.rejected + self.pending + self.failed + self.stopped


def status_of(store: Store, history: History) -> Status:
    campaign, closed, test = history.campaign, history.closed, history.test
    chosen = None if test and test.loser else history.chosen  # which then describes the loser
    driver = None if closed or campaign.is_study else current_driver(store, campaign.name)
    counts = Counter(experiment.result.status for experiment in history.experiments.values())
    winner = history.winner
    best = history.experiments[winner] if winner else history.best
    score = _score_of(best, chosen) if best else None
    idle: Literal["open", "interrupted"] = "open" if campaign.is_study else "interrupted"
    spenders: list[Recorded | Expense] = [
        *(each.result for each in history.records.values()),
        *history.repeats.values(),
        *history.final_spending.expenses.values(),
    ]
    verdict, jobs = more_budget(history), jobs_of(store, history, is_running=driver is not None)
    return Status(
        name=campaign.name,
        state=closed.state if closed else "running" if driver else idle,
        reason=closed.reason if closed else None,
        driver=str(driver) if driver else None,
        goal=campaign.goal,
        budget=campaign.budget,
        seconds=history.clock,
        steps=history.usage.steps,
        seconds_left=_seconds_left(store, history, jobs, is_running=driver is not None),
        accepted=counts["accepted"],
        rejected=counts["rejected"],
        failed=counts["failed"],
        stopped=counts["stopped"],
        pending=counts["pending"],
        given_up=len(history.given_up),
        in_flight=tuple(history.unfinished),
        jobs=jobs or (),
        best=best.id if best else None,
        best_score=score.mean if score else None,
        score=score,
        confirmed=bool(chosen and chosen.score),
        failed_runs=failures_of(history, best.id) if best else 0,
        tied=chosen.tied if chosen else (),
        start=chosen.start if chosen else None,
        beats_start=_beats_start(chosen) if chosen else None,
        winner=winner,
        params=history.proposals[winner].params if winner else None,
        test_score=test.score.mean if test else None,
        test=test.score if test else None,
        baselines=test.baselines if test else {},
        test_looks=len(history.looks),
        has_test_split=history.final_test == "held-out",
        scores_itself=history.opened.scores_itself,
        held_out=history.final_test == "held-out" and not history.opened.scores_itself,
        loser=loser_of(history),
        caveats=caveats_of(history),
        code_changes=tuple(history.versions.first_after.values()),
        learned_from=tuple(history.earlier),
        tokens=sum(each.tokens for each in spenders),
        cost=sum(each.cost for each in spenders),
        pareto=tuple(each.id for each in pareto_front(history)),
        more_budget=verdict,
        advice=more_budget_text(campaign, verdict, history.usage.steps) if verdict else None,
        report=f"{store.url}/{CampaignKeys(campaign.name).report}" if history.finished else None,
    )


def _seconds_left(
    store: Store, history: History, jobs: Sequence[StageJob] | None, *, is_running: bool
) -> float | None:
    if history.closed and history.closed.state == "failed":
        return None
    clock = clock_now(store, history, has_a_queue=jobs is not None) if is_running else history.clock
    left = time_left(history, clock, waiting={job.experiment for job in jobs or () if job.waiting})
    return round(left.most, 1) if left else None


def _score_of(best: Experiment, chosen: Chosen | None) -> Score:
    if chosen and chosen.score:
        return chosen.score
    if chosen and not best.is_current and best.id in chosen.scores:
        return Score(mean=chosen.scores[best.id])
    return Score(mean=best.score, runs=len(best.counted))


def _beats_start(chosen: Chosen) -> bool | None:
    if chosen.start is None:
        return None
    if chosen.start.id == chosen.winner:
        return False
    if (gain := chosen.start.gain) is None or gain.low is None or gain.high is None:
        return None
    return True if gain.low > 0 else False if gain.high <= 0 else None
