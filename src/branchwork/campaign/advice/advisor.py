"""Chooses the params of a campaign's next experiment: from `start`, then the inbox, then its agent."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from branchwork.agents.grid import grid_points
from branchwork.agents.protocol import Context
from branchwork.agents.registry import PROPOSERS, build_agent
from branchwork.agents.sequential import Sequential
from branchwork.agents.streams.beliefs import Beliefs, save_beliefs
from branchwork.agents.streams.fields import Row
from branchwork.agents.streams.storage import StreamWriter
from branchwork.campaign.advice.estimates import ScoreEstimator
from branchwork.campaign.advice.given import PlacedAdvice, from_inbox, from_start
from branchwork.campaign.advice.inbox import Inbox
from branchwork.campaign.advice.observations import in_flight, observation_of, parent_of
from branchwork.campaign.advice.placement import in_current_terms, slot_for
from branchwork.campaign.advice.supervised import SupervisedAgent
from branchwork.config.campaign import Campaign
from branchwork.config.space_changes import trace_values
from branchwork.errors import StoreError, UserError
from branchwork.runtime.disks import wait_for_room
from branchwork.search.history import Experiment, History
from branchwork.search.planning import Slot
from branchwork.store import Store
from branchwork.store.results import validation_scores

REPORT_AFTER = 1.05
"""The agents report again when the number of observations has grown by this factor."""

logger = logging.getLogger(__name__)


class Advisor:
    """Keeps no state that the ledger does not hold: new agents are told the whole history."""

    def __init__(self, campaign: Campaign, store: Store, folder: Path | None) -> None:
        """Writes nothing, and refuses an agent that cannot be built."""
        self._campaign, self._store, self._folder = campaign, store, folder
        self._as_written = campaign
        self._inbox = Inbox(store, campaign.name)
        self._writer = StreamWriter(store, campaign.name)
        self._start_agents(discarded=0)
        async_agent = campaign.async_agent
        if async_agent and ":" not in async_agent.kind:  # a user's own class may exist only on the worker
            build_agent(async_agent, campaign, folder, "async_agent")

    def advise(self, history: History, slot: Slot) -> PlacedAdvice | None:
        """Params for the planned `slot`, or for another. None if nobody has any more to propose.

        Raises:
            UserError: An agent has failed.
        """
        self._catch_up(history)
        self._raise_any_error()
        slot = in_current_terms(history, slot)
        advice = (
            from_start(history, slot)
            or from_inbox(self._inbox, history, slot)
            or self._from_agent(history, slot)
        )
        self._save(self._agent)
        return advice

    def observe(self, history: History) -> None:
        """Tell the agents what is new. An error waits for `advise` or `close`, so that recording goes on.

        The proposing agent's documents are saved with its next ask.
        """
        self._catch_up(history)
        self._save(*self._observers)
        if self._told > self._reported * REPORT_AFTER:
            self._save_beliefs(SupervisedAgent.beliefs)

    def close(self, history: History) -> None:
        """End the run of each agent that has not failed with a report.

        Raises:
            UserError: An agent has failed.
        """
        self._catch_up(history)
        self._save_beliefs(SupervisedAgent.finish)
        self._save(*self._agents)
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
        self._observers: list[SupervisedAgent] = []
        for spec in campaign.observers:
            kinds.append(spec.kind)
            name = spec.kind if kinds.count(spec.kind) == 1 else f"{spec.kind}-{kinds.count(spec.kind)}"
            self._observers.append(SupervisedAgent(spec, campaign, folder, "observers", name, discarded))
        self._discarded, self._told, self._reported = discarded, 0, 0
        self._estimator = ScoreEstimator(self._store, campaign.name)
        self._told_of_parents = False
        self._has_asked = False

    def _catch_up(self, history: History) -> None:
        is_misled = self._told_of_parents and not history.inherits and self._agent.name in PROPOSERS
        was = self._campaign.agent
        self._campaign = history.under_its_rules(self._as_written)
        if self._discarded != history.discarded or is_misled or self._campaign.agent != was:
            self._start_agents(history.discarded)
        news = islice(reversed(history.experiments.values()), len(history.experiments) - self._told)
        for experiment in reversed(list(news)):
            if observation := observation_of(
                history, experiment, self._estimator.score_of(history, experiment)
            ):
                context = observation.context.model_copy(update={"scores": self._item_scores(experiment)})
                self._told_of_parents |= context.parent is not None
                for agent in self._agents:
                    with suppress(UserError):  # the agent keeps the error, for `_raise_any_error`
                        agent.tell(
                            observation if agent is self._agent else observation._replace(context=context)
                        )
            self._told += 1

    def _item_scores(self, experiment: Experiment) -> tuple[float, ...]:
        if not self._observers or experiment.merit is None:
            return ()
        try:
            return validation_scores(self._store, self._campaign.name, experiment.id)
        except StoreError as error:
            logger.warning("the observers go without the item scores of %s: %s", experiment.id, error)
            return ()

    def _from_agent(self, history: History, slot: Slot) -> PlacedAdvice | None:
        if not self._has_asked and self._agent.needs_replay:
            self._replay_asks(history)
        self._has_asked = True
        pending = in_flight(history)
        if isinstance(listed := self._agent.recorder.agent, Sequential):
            if (point := listed.peek(Context(fixed=slot.fixed, pending=pending))) is None:
                return None
            slot = slot_for(history, slot, point)
        parent = parent_of(history, slot.parents)
        if history.inheritance_is_unknown and _may_try_every_point(history.campaign):
            parent, pending = None, tuple(each.replace(parent=None) for each in pending)  # so it repeats none
        params = self._agent.ask(
            Context(id=slot.id, parent=parent, inherits=history.inherits, fixed=slot.fixed, pending=pending)
        )
        return None if params is None else PlacedAdvice(params=params, source=self._agent.name, slot=slot)

    def _replay_asks(self, history: History) -> None:
        """Ask again for the earlier proposals, while the agent repeats them, to restore its position."""
        agent, space = self._agent, self._campaign.space
        for earlier in (p for p in history.proposals.values() if p.source == agent.name):
            if agent.ask(Context(fixed=trace_values(space, earlier.params) or {})) != earlier.params:
                return

    def _save(self, *agents: SupervisedAgent) -> None:
        wait_for_room(partial(self._writer.save, [run for agent in agents for run in agent.recorder.runs]))

    def _save_beliefs(self, report_of: Callable[[SupervisedAgent], Row | None]) -> None:
        self._reported = self._told
        for agent in self._agents:
            with suppress(UserError):  # the agent keeps the error, for `_raise_any_error`
                if report := report_of(agent):
                    beliefs = Beliefs(agent=agent.name, rows={"report": report})
                    wait_for_room(partial(save_beliefs, self._store, self._campaign.name, beliefs))


def _may_try_every_point(campaign: Campaign) -> bool:
    """Whether the space is finite, and the budget may reach all of it."""
    if not all(axis.size for axis in campaign.space.values()):
        return False
    budget = campaign.budget.experiments
    points = grid_points(campaign.space, lambda name: campaign.space[name].values())
    return budget is None or next(islice(points, budget, None), None) is None
