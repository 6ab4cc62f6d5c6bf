"""What a campaign's driver asks for params: the inbox first, then the campaign's agent."""

import logging
from contextlib import suppress
from itertools import islice
from pathlib import Path

from branchwork.agents.inbox import Advice, Inbox
from branchwork.agents.member import Member, era, in_flight, observation_of, parent_of, per_trace
from branchwork.agents.protocol import Context, identity
from branchwork.agents.registry import build_agent
from branchwork.agents.streams import StreamWriter
from branchwork.config.campaign import Campaign
from branchwork.config.space import Params, check_params
from branchwork.errors import StoreError, UserError
from branchwork.search.history import Experiment, History
from branchwork.search.planning import Slot
from branchwork.search.results import validation_scores
from branchwork.store import Store

__all__ = ["Advice", "Advisor"]

logger = logging.getLogger(__name__)


class Advisor:
    """Keeps no state that the ledger does not hold: new agents are told the whole history."""

    def __init__(self, campaign: Campaign, store: Store, folder: Path | None) -> None:
        """Writes nothing, and refuses an agent that cannot be built."""
        self._campaign, self._store, self._folder = campaign, store, folder
        self._inbox = Inbox(store, campaign.name)
        self._writer = StreamWriter(store, campaign.name)
        self._era: int | None = None
        self._start_agents()
        outsider = campaign.async_agent
        if outsider and ":" not in outsider.kind:  # a user's own class may exist only on the worker
            build_agent(outsider, campaign, folder, "async_agent")

    def advise(self, history: History, slot: Slot) -> Advice | None:
        """None if the inbox has nothing for this slot and the agent has no more to propose."""
        self._catch_up(history)
        self._raise_any_fault()
        advice = self._from_inbox(history, slot) or self._from_agent(history, slot)
        self._save(self._agent)
        return advice

    def observe(self, history: History) -> None:
        """Tell the agents what is new. A fault waits for `advise` or `close`, so that recording goes on.

        The proposing agent's documents are saved with its next ask.
        """
        self._catch_up(history)
        self._save(*self._observers)

    def close(self, history: History) -> None:
        """End the run of each sound agent with a report."""
        self._catch_up(history)
        for member in self._members:
            with suppress(UserError):  # its guard keeps the fault
                member.finish()
        self._save(*self._members)
        self._raise_any_fault()

    @property
    def _members(self) -> list[Member]:
        return [self._agent, *self._observers]

    def _raise_any_fault(self) -> None:
        for member in self._members:
            if member.guard.fault:
                raise member.guard.fault

    def _start_agents(self) -> None:
        campaign = self._campaign
        self._agent = Member(campaign.agent, campaign, self._folder, "agent", campaign.agent.kind)
        self._observers: list[Member] = []
        kinds = [campaign.agent.kind]
        for spec in campaign.observers:
            kinds.append(spec.kind)
            name = spec.kind if kinds.count(spec.kind) == 1 else f"{spec.kind}-{kinds.count(spec.kind)}"
            self._observers.append(Member(spec, campaign, self._folder, "observers", name))
        self._told = 0
        self._has_asked = False

    def _catch_up(self, history: History) -> None:
        if self._era not in (None, era(history)):
            self._start_agents()
        self._era = era(history)
        news = islice(reversed(history.experiments.values()), len(history.experiments) - self._told)
        for experiment in reversed(list(news)):
            scores = self._item_scores(experiment)
            self._told += 1
            for member in self._members:
                with suppress(UserError):  # its guard keeps the fault
                    member.tell(observation_of(history, experiment, () if member is self._agent else scores))

    def _item_scores(self, experiment: Experiment) -> tuple[float, ...]:
        if not self._observers or experiment.merit is None:
            return ()
        try:
            return validation_scores(self._store, self._campaign.name, experiment.id)
        except StoreError as error:
            logger.warning("the observers go without the item scores of %s: %s", experiment.id, error)
            return ()

    def _from_inbox(self, history: History, slot: Slot) -> Advice | None:
        """An entry stays until the ledger shows it answered, so a crash cannot lose it."""
        for advice in self._inbox.entries():
            if advice.token in history.tokens:
                self._inbox.remove(advice)
            elif self._suits(advice.params, slot):
                try:
                    return advice.replace(params=self._admit(advice.params | slot.fixed, history, slot))
                except UserError as error:
                    logger.warning("dropped a proposal from %s: %s", advice.source, error)
                    self._inbox.remove(advice)
        return None

    def _suits(self, params: Params, slot: Slot) -> bool:
        """Whether the `per: trace` values agree with the slot's; a root needs them all."""
        names = {name for name, dimension in self._campaign.space.items() if dimension.per == "trace"}
        merged = slot.fixed | params
        return names <= merged.keys() and merged == params | slot.fixed

    def _admit(self, params: Params, history: History, slot: Slot) -> Params:
        params = check_params(self._campaign.space, params)
        key = identity(params, parent_of(history, slot.parents))
        for earlier in history.proposals.values():
            if earlier.params == params and identity(params, parent_of(history, earlier.parents)) == key:
                raise UserError(f"it repeats {earlier.id}")
        return params

    def _from_agent(self, history: History, slot: Slot) -> Advice | None:
        if not self._has_asked and self._agent.keeps_its_own_place:
            self._replay_asks(history)
        self._has_asked = True
        parent = parent_of(history, slot.parents)
        context = Context(id=slot.id, parent=parent, fixed=slot.fixed, pending=in_flight(history))
        params = self._agent.ask(context)
        return None if params is None else Advice(params=params, source=self._agent.name)

    def _replay_asks(self, history: History) -> None:
        """Wind the agent on to where it was, for as long as it repeats its earlier proposals."""
        agent, space = self._agent, self._campaign.space
        for earlier in (p for p in history.proposals.values() if p.source == agent.name):
            if agent.ask(Context(fixed=per_trace(space, earlier.params))) != earlier.params:
                return

    def _save(self, *members: Member) -> None:
        self._writer.save(run for member in members for run in member.recorder.runs)
