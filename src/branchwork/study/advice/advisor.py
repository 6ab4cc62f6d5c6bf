"""Chooses the params of a campaign's next experiment: from `start`, the inbox, the strategy or the agent."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path

from branchwork.agents.allowed import Allowed
from branchwork.agents.auto import Auto, PartialResults
from branchwork.agents.protocol import Context, identity
from branchwork.agents.registry import PROPOSERS, build_agent
from branchwork.agents.sequential import Sequential
from branchwork.agents.streams.beliefs import Beliefs, save_beliefs
from branchwork.agents.streams.fields import Row
from branchwork.agents.streams.storage import StreamWriter
from branchwork.config.campaign import Campaign
from branchwork.config.space import Params
from branchwork.config.space_changes import trace_values
from branchwork.errors import StoreError, UserError
from branchwork.ledger.earlier_results import EarlierResults
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.runtime.disks import wait_for_room
from branchwork.search.planning import Slot
from branchwork.search.repeats import lacks_repeats
from branchwork.search.stopping import is_up_to_date
from branchwork.store import Store
from branchwork.store.requests import Pace
from branchwork.store.results import validation_scores
from branchwork.study.advice.estimates import ScoreEstimator
from branchwork.study.advice.given import (
    PlacedAdvice,
    check_start,
    from_inbox,
    from_start,
    from_strategy,
    in_current_terms,
    slot_for,
    with_allowed_points,
)
from branchwork.study.advice.inbox import Inbox
from branchwork.study.advice.observations import in_flight, observation_of, parent_of, shifts_by_changes
from branchwork.study.advice.supervised import SupervisedAgent

REPORT_AFTER = 1.05
"""The agents report again when the number of observations has grown by this factor."""
_SAVE_SECONDS = 10.0

Question = Callable[[], PlacedAdvice | None]
"""Gives params for the planned slot, or for another. None if nobody has any more to propose."""

logger = logging.getLogger(__name__)


class Advisor:
    """Keeps no state that the ledger does not hold: new agents are told the whole history."""

    def __init__(self, campaign: Campaign, store: Store, folder: Path | None) -> None:
        """Writes nothing, and refuses an agent that cannot be built."""
        self._campaign, self._store, self._folder = campaign, store, folder
        self._inbox = Inbox(store, campaign.name)
        self._writer = StreamWriter(store, campaign.name)
        self._stream_pace, self._belief_pace = Pace(store, _SAVE_SECONDS), Pace(store, _SAVE_SECONDS)
        self._shifts: dict[int, float] = {}
        self._earlier: list[EarlierResults] = []
        self._start_agents(discarded=0)
        check_start(campaign)
        async_agent = campaign.async_agent
        if async_agent and ":" not in async_agent.kind:  # a user's own class may exist only on the worker
            build_agent(async_agent, campaign, folder, "async_agent")

    def question(self, history: History, slot: Slot, forecast: PartialResults | None = None) -> Question:
        """Read all that is needed to fill the planned `slot`, and return the call that asks for its params.

        That call may be slow, and does not touch `history`, which others may extend meanwhile. The default
        agent goes by the `forecast`, if there is one.

        Raises:
            UserError: An agent has failed. So may the call.
        """
        self._catch_up(history)
        self._raise_any_error()
        if isinstance(agent := self._agent.recorder.agent, Auto):
            agent.follow(forecast)
        slot = with_allowed_points(history, in_current_terms(history, slot))
        given = (
            from_start(history, slot)
            or from_inbox(self._inbox, history, slot)
            or from_strategy(history, slot)
        )
        return (lambda: given) if given else self._for_the_agent(history, slot)

    def name_answer(self, advice: PlacedAdvice, id: str | None) -> None:
        """Note in the agent's ask stream which experiment `advice` became, or that it became none."""
        if advice.source == self._agent.name and advice.slot.id != id:
            self._agent.recorder.runs[-1].rows("ask")[-1]["id"] = id

    def observe(self, history: History) -> None:
        """Tell the agents what is new. An error waits for `question` or `close`, so recording goes on."""
        self._catch_up(history)
        self.report_if_due()

    def report_if_due(self) -> None:
        """Save what the agents believe, if they have been told enough since they last said."""
        if self._told > self._reported * REPORT_AFTER and self._belief_pace.take_turn():
            self._save_beliefs(SupervisedAgent.beliefs)

    def save_streams(self) -> None:
        """Save the agents' new documents. A driver sends them to a remote store in batches."""
        runs = [run for agent in self._agents for run in agent.recorder.runs]
        if self._writer.is_behind(runs) and (self._campaign.is_study or self._stream_pace.take_turn()):
            self._save_all_streams()

    def close(self, history: History) -> None:
        """End the run of each agent that has not failed with a report.

        Raises:
            UserError: An agent has failed.
        """
        self._catch_up(history)
        for each in self._earlier if history.campaign.learns_space else ():  # it could not be checked before
            if not each.shared_with(history.campaign.space):
                logger.warning("learn_from: %s has no parameter in common with this campaign", each.name)
        self._save_beliefs(SupervisedAgent.finish)
        self._save_all_streams()
        self._raise_any_error()

    @property
    def _agents(self) -> list[SupervisedAgent]:
        return [self._agent, *self._observers]

    def _raise_any_error(self) -> None:
        for agent in self._agents:
            if agent.error:
                raise agent.error

    def _start_agents(self, discarded: int) -> None:
        campaign, folder, kinds = self._campaign, self._folder, [self._campaign.agent.kind]
        self._agent = SupervisedAgent(campaign.agent, campaign, folder, "agent", kinds[0], discarded)
        with suppress(UserError):  # the agent keeps the error, for `_raise_any_error`
            self._agent.learn_from(self._earlier)
        self._observers: list[SupervisedAgent] = []
        for spec in campaign.observers:
            kinds.append(spec.kind)
            name = spec.kind if kinds.count(spec.kind) == 1 else f"{spec.kind}-{kinds.count(spec.kind)}"
            self._observers.append(SupervisedAgent(spec, campaign, folder, "observers", name, discarded))
        self._discarded, self._told, self._reported = discarded, 0, 0
        self._estimator = ScoreEstimator(self._store, campaign.name)
        self._told_of_parents = False
        self._own_points: list[Params] = []
        self._proposals_seen, self._asks, self._replays = 0, 0, True
        self._shared_since: datetime | None = None

    def _catch_up(self, history: History) -> None:
        is_misled = self._told_of_parents and not history.inherits and self._agent.name in PROPOSERS
        was, self._campaign = self._campaign, history.campaign
        has_changed = was is not self._campaign and _for_agents(was) != _for_agents(self._campaign)
        if (earlier := list(history.earlier.values())) != self._earlier:
            self._earlier, has_changed = earlier, True
        shifts = self._shifts_now(history)
        if self._discarded != history.discarded or is_misled or has_changed or shifts != self._shifts:
            self._start_agents(history.discarded)
        self._shifts = shifts
        if self._campaign.is_study and self._shared_since is None:
            self._shared_since = history.opened_at
            for agent in self._agents:
                self._writer.share(agent.recorder.runs[0], self._shared_since)
        news = islice(reversed(history.experiments.values()), len(history.experiments) - self._told)
        for experiment in reversed(list(news)):
            if lacks_repeats(history, experiment):
                break
            if (score := self._estimator.score_of(history, experiment)) is not None:
                score += shifts.get(history.versions.number(experiment.code), 0)
            if observation := observation_of(history, experiment, score):
                context = observation.context.model_copy(update={"scores": self._item_scores(experiment)})
                self._told_of_parents |= context.parent is not None
                for agent in self._agents:
                    with suppress(UserError):  # the agent keeps the error, for `_raise_any_error`
                        agent.tell(
                            observation if agent is self._agent else observation._replace(context=context)
                        )
            self._told += 1

    def _shifts_now(self, history: History) -> dict[int, float]:
        """They are kept as they are while any run that may move them is in flight."""
        if self._agent.name not in PROPOSERS or history.inherits:
            return {}
        return self._shifts if history.repeats_in_flight else shifts_by_changes(history)

    def _item_scores(self, experiment: Experiment) -> tuple[float, ...]:
        if not self._observers or experiment.merit is None:
            return ()
        try:
            return validation_scores(self._store, self._campaign.name, experiment.id)
        except StoreError as error:
            logger.warning("the observers go without the item scores of %s: %s", experiment.id, error)
            return ()

    def _for_the_agent(self, history: History, slot: Slot) -> Question:
        agent, pending = self._agent, in_flight(history, self._told)
        missed = self._missed_asks(history) if agent.needs_replay else []
        if isinstance(listed := agent.recorder.agent, Sequential):
            if (point := listed.peek(Context(fixed=slot.fixed, pending=pending))) is None:
                return lambda: None
            slot = slot_for(history, slot, point)
        parent = parent_of(history, slot.parents)
        if history.inheritance_is_unknown and _may_try_every_point(history.campaign):
            parent, pending = None, tuple(each.replace(parent=None) for each in pending)  # so it repeats none
        context = Context(
            id=slot.id, parent=parent, inherits=history.inherits, fixed=slot.fixed, pending=pending
        )

        tried = _not_to_repeat(history) if agent.name in PROPOSERS.keys() - {"sequential"} else set()

        def ask() -> PlacedAdvice | None:
            for earlier in missed:  # while the agent repeats them, this restores its position in its sequence
                if agent.ask(Context(fixed=trace_values(self._campaign.space, earlier) or {})) != earlier:
                    self._replays = False
                    break
            params = agent.ask(context)
            self._asks += len(missed) + 1
            advice = None if params is None else PlacedAdvice(params=params, source=agent.name, slot=slot)
            if advice and identity(advice.params) in tried:
                self.name_answer(advice, None)
                return None
            return advice

        return ask

    def _missed_asks(self, history: History) -> list[Params]:
        """The points that this agent proposed in another process, beyond those that it has given here."""
        news = islice(reversed(history.proposals.values()), len(history.proposals) - self._proposals_seen)
        self._own_points += reversed([each.params for each in news if each.source == self._agent.name])
        self._proposals_seen = len(history.proposals)
        return self._own_points[self._asks :] if self._replays else []

    def _save_all_streams(self) -> None:
        wait_for_room(
            partial(self._writer.save, [run for agent in self._agents for run in agent.recorder.runs])
        )

    def _save_beliefs(self, report_of: Callable[[SupervisedAgent], Row | None]) -> None:
        self._reported = self._told
        for agent in self._agents:
            with suppress(UserError):  # the agent keeps the error, for `_raise_any_error`
                if report := report_of(agent):
                    beliefs = Beliefs(agent=agent.name, rows={"report": report})
                    wait_for_room(partial(save_beliefs, self._store, self._campaign.name, beliefs))


def _for_agents(campaign: Campaign) -> dict[str, object]:
    """The keys that the agents are built from."""
    return campaign.model_dump(
        include={"agent", "observers", "space", "where", "goal", "seed", "constraints", "objectives"}
    )


def _not_to_repeat(history: History) -> set[str]:
    """The points that have run, where the model of the curves has stopped some of a finite space.

    A built-in agent repeats a point only once it has tried them all. That run would most likely be stopped
    again, so the rest of the budget is better spent on taking up the stopped ones.
    """
    campaign, rule = history.campaign, history.campaign.stopping
    if not (history.stops and rule and rule.kind == "model") or history.inherits or campaign.learns_space:
        return set()
    if not all(axis.size for axis in campaign.space.values()):
        return set()
    ids = (id for id in (*history.experiments, *history.in_flight) if is_up_to_date(history, id))
    points = (history.in_current_space(history.proposals[id].params) for id in ids)
    return {identity(point) for point in points if point is not None}


def _may_try_every_point(campaign: Campaign) -> bool:
    """Whether the space is finite, and the budget may reach all of it."""
    if not all(axis.size for axis in campaign.space.values()):
        return False
    budget = campaign.budget.experiments
    allowed = Allowed(campaign.space, campaign.conditions)
    points = allowed.in_order(campaign.space, lambda name: campaign.space[name].values())
    return budget is None or next(islice(points, budget, None), None) is None
