"""The one writer of a campaign's ledger: it proposes, records and concludes."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from statistics import mean

from branchwork.driving.job import Job
from branchwork.driving.opening import Extension, opening, warn_of_new_code
from branchwork.errors import BranchworkError, CampaignFailed, UserError
from branchwork.runtime.seeds import derive_seed
from branchwork.search.events import Chosen, Closed, Event, Proposed, Recorded
from branchwork.search.gate import conclude, judge
from branchwork.search.history import History
from branchwork.search.ledger import Ledger
from branchwork.search.planning import next_id, next_slot
from branchwork.search.results import StepResult, find_result, validation_scores
from branchwork.steps.request import StepRequest
from branchwork.store.layout import Stage
from branchwork.store.lease import hold
from branchwork.store.opening import probe

Listener = Callable[[History, Event], None]

FINALISTS = 3


class Driver:
    def __init__(self, job: Job, ledger: Ledger, lease: int, listener: Listener) -> None:
        self.job, self.history = job, ledger.history
        self._ledger, self._lease, self._listener = ledger, lease, listener
        self._clock_before = self.history.clock
        self._since: float | None = None
        self._refusal: UserError | None = None

    @property
    def clock(self) -> float:
        return self._clock_before + (0 if self._since is None else time.monotonic() - self._since)

    def start_clock(self) -> None:
        """Called once the servers are up, so that their start is not charged to the budget."""
        self._since = time.monotonic()

    def write(self, decide: Callable[[History], Event | None]) -> Event | None:
        entry = self._ledger.append(decide, driver=self._lease, clock=self.clock)
        if entry is None:
            return None
        self._listener(self.history, entry.event)
        return entry.event

    def propose(self) -> str | None:
        """Enter the next experiment in the ledger and return its id, if one may start."""
        proposal = None if self._refusal else self.write(self._next_proposal)
        return proposal.id if isinstance(proposal, Proposed) else None

    def record(self, id: str, result: StepResult) -> Event | None:
        """Put an ended experiment through the gate, unless it is recorded already."""

        def decide(history: History) -> Recorded | None:
            if id not in history.in_flight:
                return None
            if result.error:
                return Recorded(id=id, status="failed", error=result.error, seconds=result.seconds)
            scores_of = partial(validation_scores, self.job.store, history.campaign.name)
            return judge(history, id, result.scores, scores_of).replace(seconds=result.seconds)

        return self.write(decide)

    def finalists(self) -> list[str]:
        """The best few, once nothing is in flight; or the reason why the search cannot be concluded."""
        if self._refusal:
            raise self._refusal
        self.job.advisor.close(self.history)
        if finalists := self.history.top(FINALISTS):
            return [experiment.id for experiment in finalists]
        if not (failures := list(self.history.experiments.values())):
            raise CampaignFailed("the budget ended before any experiment was proposed")
        last = failures[-1]
        raise CampaignFailed(
            f"all {len(failures)} experiments failed. The last, {last.id}: {last.result.error}"
        )

    def choose(self, results: Mapping[str, StepResult]) -> str:
        """The winner, by the finalists' second validation."""
        scores = {id: mean(result.scores) for id, result in results.items() if not result.error}
        if not scores:
            id, result = next(iter(results.items()))
            raise CampaignFailed(f"no finalist could be validated again. {id}: {result.error}")
        chosen = Chosen(winner=max(scores, key=lambda id: self.history.merit(scores[id])), scores=scores)
        self.write(lambda history: None if history.chosen == chosen else chosen)
        return chosen.winner

    def conclude(self, winner: str, result: StepResult) -> None:
        if result.error:
            raise CampaignFailed(f"the test of {winner} failed; run again to retry it. {result.error}")
        self.write(lambda history: conclude(history, winner, result.scores, result.baselines))

    def finish(self) -> None:
        self.write(lambda _: Closed(state="finished"))

    def request(self, id: str, stage: Stage) -> StepRequest:
        campaign, proposal = self.history.campaign, self.history.proposals[id]
        training = stage == "train"
        return StepRequest(
            store=self.job.store.url,
            campaign=campaign.name,
            experiment=id,
            stage=stage,
            workload=campaign.workload,
            params=proposal.params,
            seed=proposal.seed if training else derive_seed(campaign.seed, "evaluate", stage),
            root_seed=derive_seed(campaign.seed, "root"),
            splits=self.history.opened.splits,
            parents=proposal.parents if training and campaign.search.inherit else (),
            resources=campaign.resources.train if training else campaign.resources.evaluate,
        )

    def final_request(self, id: str, stage: Stage) -> StepRequest:
        """A failure in the final test is not recorded, so the next run tries again."""
        request = self.request(id, stage)
        if (earlier := find_result(self.job.store, request.place)) and earlier.error:
            self.job.store.delete(request.place.result)
        return request

    def _next_proposal(self, history: History) -> Proposed | None:
        try:
            slot = next_slot(history, self.job.scheduler, self.clock)
            advice = self.job.advisor.advise(history, slot) if slot else None
        except UserError as error:  # a user's agent or scheduler: record what is in flight, then stop
            self._refusal = error
            return None
        if slot is None or advice is None:
            return None
        return slot.filled(advice.params, source=advice.source, token=advice.token, code=self.job.code)


@contextmanager
def take_over(job: Job, listener: Listener, extension: Extension | None = None) -> Iterator[Driver | None]:
    """Hold the campaign, and note in the ledger how the block ends. None if there is nothing to do."""
    ledger = Ledger(job.store, job.campaign.name).read()
    if opening(job, ledger.history, extension) is None:
        yield None
        return
    probe(job.store)
    last = ledger.history.last
    with hold(job.store, job.campaign.name, above=last.driver if last else 0) as lease:
        driver = Driver(job, ledger.read(), lease, listener)
        warn_of_new_code(job, driver.history)
        if driver.write(lambda history: opening(job, history, extension)) is None:
            yield None  # the driver that we waited for has finished it
            return
        try:
            job.store.delete(ledger.keys.report)
            if extension and extension.rerun:
                driver.write(partial(_rerun, extension.rerun, f"{extension.token}/rerun", job.code))
            yield driver
        except BaseException as error:
            with suppress(BranchworkError):  # the store may be what failed
                driver.write(partial(_closing, error))
            raise


def _rerun(original: str, token: str, code: str, history: History) -> Proposed | None:
    if token in history.tokens or original not in history.proposals:
        return None
    return history.proposals[original].replace(
        id=next_id(history), source=f"rerun of {original}", token=token, code=code
    )


def _closing(error: BaseException, history: History) -> Closed | None:
    if history.closed:
        return None
    reason = str(error) if isinstance(error, BranchworkError) else type(error).__name__
    return Closed(state="failed" if isinstance(error, CampaignFailed) else "interrupted", reason=reason)
