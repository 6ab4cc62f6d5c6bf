"""The ledger folded into the state that decisions need. An ordinary entry costs constant time."""

from dataclasses import replace

from branchwork.ledger.events import (
    ADDED,
    Changed,
    Chosen,
    Closed,
    Entry,
    Freed,
    GivenUp,
    Judged,
    Opened,
    Proposed,
    Recorded,
    Spent,
    Stopped,
    Tested,
)
from branchwork.ledger.experiments import (
    Amounts,
    Experiment,
    ExperimentRun,
    Trace,
    by_standing,
)
from branchwork.ledger.pauses import Pauses
from branchwork.ledger.state import CampaignState
from branchwork.ledger.stored_campaign import (
    kept_its_baseline,
    scored_itself,
)
from branchwork.store.spending import Expense


class History(CampaignState):
    """The state after the entries that have been given to `apply`, in the ledger's order."""

    def apply(self, entry: Entry) -> None:
        match event := entry.event:
            case Opened():
                self._open(event, entry)
            case Changed():
                self.versions.change(event)
                self.learned.after_a_change()
                self._apply_what_is_learned()
                self._after_change()
                self.chosen, self.pauses = None, Pauses()
            case Proposed(rerun_of=str()):
                self._propose_rerun(event, entry.clock)
            case Proposed():
                self._propose(event, entry.clock)
            case GivenUp():
                self._give_up(event.id)
            case Stopped():
                self.stops[event.id] = event
            case Recorded() if event.id in self.reruns:
                self._record_rerun(event, entry.clock)
            case Recorded():
                if entry.format < 3 and event.score is not None:
                    self._follow_code_hash(event.code or self.proposals[event.id].code)
                self._record(event, entry.clock)
            case Judged():
                self._judge(event)
            case Chosen():
                self.chosen = event.replace(code=event.code or self.versions.code)
                self.last_winner = event.winner
                if self.final_test != "none":
                    self.looks.setdefault((event.winner, self.chosen.code))
            case Tested():
                assert self.chosen is not None, "a winner is chosen before it is tested"
                self.looks[self.chosen.winner, self.chosen.code] = event
                self.versions.add(event.code)
            case Spent():
                self._spend_at_the_end(event.name, event.expense)
                self.final_spending.test_is_waiting |= event.stops_test
            case Freed():
                self._free(event.experiments)
                self.pauses.kept -= {*event.paused}
            case Closed():
                self.closed = event
        if isinstance(event, Chosen | Tested):
            self._follow_the_final_test(event, entry.format)
        if isinstance(event, Opened | Proposed) and event.token:
            self.answered.add(event.token)
        self.last = entry

    def _open(self, event: Opened, entry: Entry) -> None:
        if event.fresh:
            self._start_over(entry.clock)
        elif self.finished or (self.exists and self.campaign.is_study and not event.campaign.is_study):
            used = Amounts(
                self.usage.experiments, entry.clock, self.usage.tokens, self.usage.cost, self.usage.steps
            )
            self.usage = self.usage._replace(before_round=used, merges_in_round=0)
            self.confirmation = []
        before = self._campaign
        if before is None:
            self.first_format, self.began_at = entry.format, entry.time
        self.opened_at = entry.time
        self.versions.open(event.code, entry.format, is_first=before is None)
        if entry.format < 3:
            event = event.replace(
                keep_baseline=kept_its_baseline(event.campaign), scores_itself=scored_itself(event.campaign)
            )
        self._opened = event
        self._campaign = self.learned.applied_to(self.with_its_defaults(event.campaign.restore()))
        self.space_has_changed |= before is not None and before.space != self.campaign.space
        if before and (before.space, before.workload) != (self.campaign.space, self.campaign.workload):
            self.pauses.kept.clear()
        self._where = self.campaign.conditions
        known = self.earlier | {each.name: each for each in event.earlier}
        self.earlier = {name: known[name] for name in self.campaign.learn_from if name in known}
        self.seen_test_items = self.seen_test_items.union(*(each.seen_test_items for each in event.earlier))
        if before and (before.constraints, before.where) != (self.campaign.constraints, self.campaign.where):
            self._reopen_verdicts()
            self._rank_anew()
        elif self.confirms_gains:
            self._rank_confirmed()
        if event.rescored:
            self._rescore(event.rescored)
        if before and before.budget != self.campaign.budget:
            self.confirmation, self.learned.ends_search = [], False
        self.closed, self.failures_in_a_row, self.repeats_since_opened = None, 0, []
        self.trainings.forget_missing_steps()

    def _rescore(self, scores: dict[str, float]) -> None:
        for id in scores.keys() & self.repeats.keys():
            self.repeats[id] = self.repeats[id].replace(score=scores[id])
        self.is_noisy, self.confirmation, self.chosen = None, [], None
        for experiment in self.experiments.values():
            if (score := scores.get(experiment.id)) is not None:
                result = experiment.result.replace(score=score, gain=None)
                experiment = replace(experiment, result=result, merit=self.merit(score))
            runs = (run._replace(score=scores.get(run.id, run.score)) for run in experiment.runs)
            self._note_noise(self._update(experiment, tuple(runs)))
        self.traces = {id: trace.brought_up_to_date(self.experiments) for id, trace in self.traces.items()}
        self._rank_anew()

    def _follow_code_hash(self, code: str) -> None:
        if self.versions.follow_code_hash(code):
            self._after_change()

    def _after_change(self) -> None:
        before = [each.measured for each in self.experiments.values() if each.is_current]
        self._counts.clear()
        for experiment in self.experiments.values():
            now = self._update(experiment, experiment.runs)
            if now.result.count is not None:
                self._counts[now.outdated_by][now.result.count] += 1
        self.traces = {id: trace.brought_up_to_date(self.experiments) for id, trace in self.traces.items()}
        self.best = next(iter(self._ranked()), None)
        current = [each for each in self.experiments.values() if each.is_current]
        if before != [each.measured for each in current]:  # and not only what the final test reads
            self.confirmation, self.is_noisy, self._evidence = [], None, self._evidence.after_a_change()
            for experiment in current:
                self._note_noise(experiment)

    def _note_noise(self, experiment: Experiment) -> None:
        if experiment.is_current and len(experiment.measured) > 1:
            self.is_noisy = self.is_noisy or experiment.varies

    def _free(self, ids: tuple[str, ...]) -> None:
        self.freed.update(ids)
        if self.inherits and any(trace.head and trace.head.id in ids for trace in self.traces.values()):
            self._rank_anew()

    def _ranked(self) -> list[Experiment]:
        """One whose checkpoint is gone can be trained again, unless it was trained on from others."""
        ranked = self.top(len(self.experiments))
        return [each for each in ranked if each.checkpoint(self.freed)] if self.inherits else ranked

    def _rank_anew(self) -> None:
        """Other constraints rule out other experiments, whatever the gate said at the time."""
        ranked = self._ranked()
        self.best = next(iter(ranked), None)
        leaders = {each.proposal.trace: each for each in reversed(ranked) if self.can_build_on(each)}
        for id, trace in self.traces.items():
            self.traces[id] = replace(trace, head=leaders.get(id), best=leaders.get(id))

    def _rank_confirmed(self) -> None:
        """Any further run may change the order, or make the mean of a head's metrics break a constraint."""
        ranked = self._ranked()
        self.best = next(iter(ranked), None)
        leaders = {each.proposal.trace: each for each in reversed(ranked)}
        for id, trace in self.traces.items():
            head = leaders.get(id) if trace.head and not self.can_win(trace.head) else trace.head
            self.traces[id] = replace(trace, head=head, best=leaders.get(id))

    def _judge(self, verdict: Judged) -> None:
        self.pending.remove(verdict.id)
        experiment = self._with_result(**verdict.model_dump(exclude={"kind"}))
        if verdict.status == "accepted":
            trace = experiment.proposal.trace
            self.traces[trace] = self.traces[trace].with_head(experiment)
            self._rank_confirmed()

    def _reopen_verdicts(self) -> None:
        """Under other constraints, judge again those that the old ones ruled out or gave another rival."""
        for each in list(self.experiments.values()) if self.confirms_gains else ():
            result, rival = each.result, self.experiments.get(each.result.rival or "")
            still_holds = result.reason in ("no-better", "not-confirmed") and rival and self.can_win(rival)
            is_usable = self.is_eligible(each) and each.id not in self.freed
            if result.status != "rejected" or still_holds or not is_usable:
                continue
            if each.id == self.first:
                self._with_result(each.id, status="accepted", reason=None)
            else:
                self.pending.append(each.id)
                self._with_result(each.id, status="pending", reason=None)

    def _with_result(self, id: str, **fields: object) -> Experiment:
        before = self.experiments[id]
        now = self.experiments[id] = self.records[id] = replace(
            before, result=before.result.replace(**fields)
        )
        self.traces[now.proposal.trace] = self.traces[now.proposal.trace].brought_up_to_date(self.experiments)
        return now

    def _propose(self, proposal: Proposed, clock: float) -> None:
        self.numbered += 1
        self.proposals[proposal.id] = proposal
        self.in_flight[proposal.id] = clock
        if proposal.continues:
            self.continued[proposal.continues] = proposal.id
        if proposal.source == self.campaign.agent.kind and not self.campaign.is_study:
            self.learned.offer(proposal.id)
        trace = self.traces.get(proposal.trace) or Trace(proposal.trace, proposal.params)
        self.traces[trace.id] = trace.after_proposal(proposal)
        self.usage = self.usage._replace(
            experiments=self.usage.experiments + 1,
            merges_in_round=self.usage.merges_in_round + (len(proposal.parents) > 1),
        )

    def _propose_rerun(self, proposal: Proposed, clock: float) -> None:
        self.reruns[proposal.id] = proposal
        if proposal.repeat:
            self.repeats_in_flight[proposal.id] = clock
            self.repeats_since_opened.append(proposal)
            self.usage = self.usage._replace(repeats=self.usage.repeats + 1)
        if proposal.repeat in ("choose", "score"):
            self.confirmation.append(proposal)

    def _give_up(self, id: str) -> None:
        self.given_up.add(id)
        if self.repeats_in_flight.pop(id, None) is not None:
            return
        del self.in_flight[id]
        trace = self.traces[self.proposals[id].trace]
        self.traces[trace.id] = replace(trace, in_flight=trace.in_flight - 1)
        self.usage = self.usage._replace(experiments=self.usage.experiments - 1)

    def _experiment(self, proposal: Proposed, result: Recorded, clock: float) -> Experiment:
        experiment = Experiment(
            proposal,
            result,
            runs=(),
            merit=None if result.score is None else self.merit(result.score),
            depth=self.depth_of(proposal),
            started=min(self.in_flight.pop(result.id, clock) + result.queued, clock),
            ended=clock,
        )
        return self._with_runs(experiment, (ExperimentRun.of(proposal, result),))

    def _with_runs(self, experiment: Experiment, runs: tuple[ExperimentRun, ...]) -> Experiment:
        return experiment.with_runs(runs, self.versions.outdated, self.merit(1))

    def _update(self, experiment: Experiment, runs: tuple[ExperimentRun, ...]) -> Experiment:
        now = self.experiments[experiment.id] = self.records[experiment.id] = self._with_runs(
            experiment, runs
        )
        return now

    def _learn(self, id: str, result: Recorded) -> None:
        """The params that a run of this experiment has used take the place of the proposed ones."""
        if result.asked is None:
            return
        proposal, metrics = self.proposals[id], None if result.score is None else result.metrics
        self.proposals[id] = proposal.replace(params=result.asked.params)
        if id in self.experiments:
            self.experiments[id] = replace(self.experiments[id], proposal=self.proposals[id])
        if self.learned.add(id, proposal.params, result.asked, metrics):
            self._apply_what_is_learned()

    def _apply_what_is_learned(self) -> None:
        if (before := self.campaign).learns_space:
            self._campaign = self.learned.applied_to(self.opened.campaign.restore())
            self.space_has_changed = True
            if before.constraints != self.campaign.constraints:
                self._rank_anew()

    def _record(self, result: Recorded, clock: float) -> None:
        self._learn(result.id, result)
        experiment = self._experiment(self.proposals[result.id], result, clock)
        self.experiments[result.id] = self.records[result.id] = experiment
        self._spend(result)
        earlier_seconds = sum(each.ended - each.started for each in self.continued_by(result.id))
        self.trainings.add_time(result, experiment.ended - experiment.started, earlier_seconds)
        self.pauses.add(experiment.proposal, result, self.versions.code)
        if result.status == "failed":
            self.failures_in_a_row += 1
        elif result.status == "stopped":
            self.failures_in_a_row *= not self.has_scores
        else:
            self.failures_in_a_row = 0
            self.versions.add(experiment.code, experiment.id)
            self._count_scores(experiment)
            for parent in experiment.proposal.parents[:1] if experiment.is_current else ():
                self._evidence.add(experiment, self.experiments[parent])
            if self.can_win(experiment):
                self.best = max(self.best or experiment, experiment, key=by_standing)
        self.traces[experiment.proposal.trace] = self.traces[experiment.proposal.trace].after_record(
            experiment
        )
        if result.status == "pending":
            self.pending.append(result.id)
        if self.confirms_gains and result.status == "accepted":
            self._rank_confirmed()

    def _record_rerun(self, result: Recorded, clock: float) -> None:
        """A repeat becomes a run of its experiment, whose score may then gain or lose the lead."""
        if not (proposal := self.reruns[result.id]).repeat:
            self.records[result.id] = self._experiment(proposal, result, clock)
            return
        self.repeat_times.append((self.repeats_in_flight.pop(result.id) + result.queued, clock))
        self.repeats[result.id] = result
        self._spend(result)
        self._learn(str(proposal.rerun_of), result)
        before, run = self.experiments[str(proposal.rerun_of)], ExperimentRun.of(proposal, result)
        after = self._update(before, (*before.runs, run))
        if run.score is not None:
            self.versions.add(run.version, after.id)
        if after.outdated_by != before.outdated_by:
            self._count_scores(after)
        self._note_noise(after)
        self.traces[proposal.trace] = self.traces[proposal.trace].brought_up_to_date(self.experiments)
        if self.confirms_gains and after.result.status == "accepted":
            self._rank_confirmed()
        elif self.best is before:
            self.best = next(iter(self.top(1)), None)
        elif self.can_win(after):
            self.best = max(self.best or after, after, key=by_standing)

    def _spend(self, result: Recorded) -> None:
        if self.proposal(result.id).source != ADDED:
            self.trainings.add_run(result, self.steps_before(result.id))
        self.usage = self.usage._replace(
            steps=self.usage.steps + result.steps,
            tokens=self.usage.tokens + result.tokens,
            cost=self.usage.cost + result.cost,
            validation=self.usage.validation.at_least(result.validation or Expense()),
            exhausted=self.campaign.budget if result.out_of_budget else self.usage.exhausted,
        )

    def _spend_at_the_end(self, name: str, expense: Expense) -> None:
        before = self.final_spending.expenses.get(name, Expense())
        self.final_spending.expenses[name] = expense
        self.usage = self.usage._replace(
            tokens=self.usage.tokens - before.tokens + expense.tokens,
            cost=self.usage.cost - before.cost + expense.cost,
        )

    def _follow_the_final_test(self, event: Chosen | Tested, format: int) -> None:
        final = self.final_spending
        if format < 3:
            name = "chosen" if isinstance(event, Chosen) else f"tested/{len(self.looks)}"
            self._spend_at_the_end(name, Expense(tokens=event.tokens, cost=event.cost))
        if isinstance(event, Chosen) and event.test_items:
            final.test_items[event.winner] = event.test_items
        if isinstance(event, Tested) and final.test_is_waiting:
            final.test_is_waiting, final.raised_for_test = False, self.campaign.budget

    def _count_scores(self, experiment: Experiment) -> None:
        """An early experiment may turn out to be short only now, and then loses its place."""
        if (count := experiment.result.count) is None:
            return
        before = self.expected_count(experiment.code)
        self._counts[experiment.outdated_by][count] += 1
        if before in (0, self.expected_count(experiment.code)):
            return
        self.best = next(iter(self.top(1)), None)
        for id, trace in self.traces.items():
            head, best = (each if each and self.can_win(each) else None for each in (trace.head, trace.best))
            self.traces[id] = replace(trace, head=head, best=best)
        if self.confirms_gains:
            self._rank_confirmed()
