"""The one writer of a campaign's ledger: it proposes, records and concludes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from logging import getLogger
from statistics import mean

from branchwork.campaign.clock import Clock
from branchwork.campaign.early_stopping import Reviewer
from branchwork.campaign.prepare import Setup
from branchwork.campaign.pruning import Keeper
from branchwork.campaign.requests import step_request
from branchwork.errors import CampaignFailed, StoreError, UserError
from branchwork.execution.request import FINAL_STAGES, StepRequest
from branchwork.report.wording import breach_text
from branchwork.runtime.disks import wait_for_room
from branchwork.search import gate
from branchwork.search.events import Closed, Event, Proposed, Recorded
from branchwork.search.finalists import choose_by_first_validation, choose_by_second_validation, finalists
from branchwork.search.history import History, by_merit
from branchwork.search.planning import MOST_FAILURES_IN_A_ROW, next_slot
from branchwork.store.layout import Stage
from branchwork.store.ledger import Ledger
from branchwork.store.progress import Curves, load_curves
from branchwork.store.results import StepResult, find_result, validation_scores

Listener = Callable[[History, Event], None]
"""Is told each entry, once the history has taken it."""
Watcher = Callable[[str, Curves], None]
"""Is shown the id and the curves of each running experiment, about twice a second."""


class Driver:
    def __init__(self, setup: Setup, ledger: Ledger, lease: int, listener: Listener) -> None:
        self.setup, self.history = setup, ledger.history
        self.clock = Clock(setup.store, ledger.keys, ledger.history)
        self.watcher: Watcher | None = None
        self._ledger, self._lease, self._listener = ledger, lease, listener
        self._scores_of = partial(validation_scores, setup.store, setup.campaign.name)
        self._keeper = Keeper(setup.store, ledger.history)
        self._reviewer = Reviewer(setup.store, ledger.keys, ledger.history)
        self._refusal: UserError | None = None
        self._warned: set[str] = set()

    def write(self, decide: Callable[[History], Event | None], *, waiting: bool = True) -> Event | None:
        """Append what `decide` returns. A full store is waited for, unless `waiting` is false."""
        append = partial(self._ledger.append, decide, driver=self._lease, clock=self.clock.seconds)
        entry = wait_for_room(append) if waiting else append()
        if entry is None:
            return None
        self._listener(self.history, entry.event)
        return entry.event

    def propose(self) -> str | None:
        """Enter the next experiment in the ledger and return its id, if one may start."""
        proposal = None if self._refusal else self.write(self._next_proposal)
        return proposal.id if isinstance(proposal, Proposed) else None

    def stages_of(self, id: str) -> list[Stage]:
        """A rerun repeats the candidate that was written, so it has no `propose`."""
        stages: list[Stage] = ["val" if step == "evaluate" else step for step in self.setup.steps]
        return [stage for stage in stages if stage != "propose" or id not in self.history.reruns]

    def request(self, id: str, stage: Stage, earlier: StepResult | None = None) -> StepRequest:
        """`earlier` is the result of the stage before, if that is at hand."""
        request = step_request(self.setup, self.history, id, stage, earlier)
        if (
            stage in FINAL_STAGES
            and (result := find_result(self.setup.store, request.place))
            and result.error
        ):
            self.setup.store.delete(request.place.result)  # such a failure is not recorded, but tried again
        return request

    def review(self, request: StepRequest) -> bool:
        """Look at the progress of a running stage, and say whether it should be stopped."""
        if self.watcher:
            with suppress(StoreError):
                self.watcher(request.experiment, load_curves(self.setup.store, request.place))
        return request.stage == "train" and self._stops(request.experiment)

    def result_if_stopped(self, id: str) -> StepResult | None:
        """For an experiment that an earlier run left unfinished: its result, if it is not to start again."""
        if self.history.campaign.search.stop and not self._reviewer.has_trained(id):
            self._stops(id)
        return self._reviewer.abandon(id) if id in self.history.stops else None

    def warn_of_ignored(self, request: StepRequest, result: StepResult) -> None:
        for what in result.ignored:
            self._warn_once(f"ignored in what {request.step} wrote: {what}")

    def record(self, id: str, result: StepResult) -> Event | None:
        """Put an ended experiment through the gate, unless it is recorded already."""
        inherited = self.history.inherits
        recorded = self.write(partial(self._judged, id, result))
        if inherited and not self.history.inherits and self.history.campaign.search.is_adaptive:
            self._warn_once(
                f"{id} made no use of its parent's checkpoint, so later experiments get no parent. "
                "Set search.inherit to say otherwise"
            )
        if len(codes := self.history.codes) > 1 and (newest := next(reversed(codes))) == result.code:
            self._warn_once(
                f"the workload's code has changed, so scores from {codes[newest]} on may not compare with "
                "earlier ones"
            )
        if recorded and self.history.is_short(experiment := self.history.records[id]):
            self._warn_once(
                f"{id} has {len(result.scores)} scores where others have "
                f"{self.history.expected_count(experiment.code)}, so it cannot win"
            )
        if recorded and result.scores:
            self._warn_of_missing_metrics(id, result)
        return recorded

    def prune(self) -> None:
        """Free the checkpoints that the `keep` key lets go."""
        if freed := self._keeper.prune():
            self.write(lambda _: freed)

    def finalists(self) -> list[str]:
        """Those to validate again, once nothing is in flight. Raises why the search has no result."""
        if self._refusal:
            raise self._refusal
        history = self.history
        self.setup.advisor.close(history)
        if history.best and history.failures_in_a_row < MOST_FAILURES_IN_A_ROW:
            can_validate = "evaluate" in self.setup.steps
            return [each.id for each in finalists(history, self.setup.code())] if can_validate else []
        if not history.experiments:
            raise CampaignFailed("the budget ended before any experiment was proposed")
        if history.has_scores and not history.best:
            best = max(history.experiments.values(), key=by_merit)
            raise CampaignFailed(
                f"no experiment kept the constraints; loosen them or raise the budget. The best, {best.id}, "
                f"{breach_text(history, best)}"
            )
        last = [each for each in history.experiments.values() if each.result.error][-1]
        which = f"the last {history.failures_in_a_row}" if history.best else f"all {len(history.experiments)}"
        raise CampaignFailed(f"{which} experiments failed. The last, {last.id}: {last.result.error}")

    def choose(self, results: Mapping[str, StepResult]) -> str:
        """The winner, by the finalists' second validation if there is one."""
        history, code = self.history, self.setup.code()
        again = {id: result.scores for id, result in results.items() if not result.error}
        faults = [f"{id}: {result.error}" for id, result in results.items() if result.error]
        if faults and not again:
            raise CampaignFailed(f"no finalist could be validated again. {faults[0]}")
        for fault in faults:
            self._warn_once(f"a finalist could not be validated again, so its first score counts. {fault}")
        if results:
            chosen = choose_by_second_validation(
                history, [history.experiments[id] for id in results], again, code
            )
        else:
            chosen = choose_by_first_validation(history, code)
        spent = {name: sum(getattr(each, name) for each in results.values()) for name in ("tokens", "cost")}
        chosen = chosen.replace(**spent)
        self.write(lambda history: None if history.chosen == chosen else chosen)
        return chosen.winner

    def conclude(self, winner: str, result: StepResult) -> None:
        """Record the final test."""
        if result.error:
            raise CampaignFailed(f"the test of {winner} failed; run again to retry it. {result.error}")
        tested = gate.conclude(self.history, winner, result.scores, result.baselines)
        self.write(lambda _: tested.replace(metrics=result.metrics, tokens=result.tokens, cost=result.cost))

    def finish(self) -> None:
        self.write(lambda _: Closed(state="finished"))

    def _next_proposal(self, history: History) -> Proposed | None:
        try:
            slot = next_slot(history, self.setup.scheduler, self.clock.seconds, self._scores_of)
            advice = self.setup.advisor.advise(history, slot) if slot else None
        except UserError as error:  # a user's agent or scheduler: record what is in flight, then stop
            self._refusal = error
            return None
        if advice is None:
            return None
        return advice.slot.filled(
            advice.params, source=advice.source, token=advice.token, code=self.setup.code()
        )

    def _judged(self, id: str, result: StepResult, history: History) -> Recorded | None:
        if id in history.records or not (id in history.in_flight or id in history.reruns):
            return None
        proposal = history.proposal(id)
        code = result.code or proposal.code
        if id in history.stops:
            verdict = Recorded(id=id, status="stopped")
        elif result.error:
            verdict = Recorded(id=id, status="failed", error=result.error)
        elif proposal.rerun_of:
            verdict = self._beside_the_original(id, proposal.rerun_of, result)
        else:
            verdict = gate.judge(history, id, result.scores, result.metrics, code, self._scores_of)
        spent = result.model_dump(
            include={"seconds", "tokens", "cost", "out_of_budget", "metrics", "read_parents"}
        )
        return verdict.replace(**spent, code="" if code == proposal.code else code)

    def _beside_the_original(self, id: str, original: str, result: StepResult) -> Recorded:
        """A rerun passes no gate. It is `rejected` in that it never becomes a parent or the winner."""
        recorded = Recorded(id=id, status="rejected", score=mean(result.scores), count=len(result.scores))
        if self.history.experiments[original].merit is None:
            return recorded
        theirs = self._scores_of(original)
        gain = gate.gain_over(self.history, result.scores, theirs)
        return recorded.replace(gain=gain, paired=len(theirs) == len(result.scores))

    def _stops(self, id: str) -> bool:
        """Whether `id` is to be stopped. The decision is in the ledger before this returns."""
        try:
            decision = self._reviewer.decision(id)
        except StoreError:  # the work goes on through an outage
            decision = None
        if decision:
            self.write(lambda history: None if id in history.stops else decision)
        return id in self.history.stops

    def _warn_of_missing_metrics(self, id: str, result: StepResult) -> None:
        campaign = self.history.campaign
        for name in campaign.constraints.keys() - result.metrics.keys():
            self._warn_once(f"constraints: an experiment that does not report the metric {name} cannot win")
        if campaign.search.stop and not self._reviewer.curve_of(id):
            self._warn_once(
                f"search.stop: train reported no curve of {campaign.search.stop.metric} to stop by"
            )

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            getLogger(__name__).warning("%s", message)
