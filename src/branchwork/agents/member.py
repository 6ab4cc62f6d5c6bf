"""One of a campaign's agents: guarded, recorded, and spoken to in the ledger's terms."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from branchwork.agents.protocol import Context, Observation, Parent, Pending
from branchwork.agents.recorder import Recorder, takes_context
from branchwork.agents.registry import agent_seed, build_agent, guard_for
from branchwork.config.campaign import Campaign, Plugin
from branchwork.config.space import Params, Space
from branchwork.search.history import Experiment, History


class Member:
    def __init__(self, spec: Plugin, campaign: Campaign, folder: Path | None, place: str, name: str) -> None:
        self.name = name
        self.guard = guard_for(spec, place)
        agent = self.guard.build(partial(build_agent, spec, campaign, folder, place))
        self.recorder = Recorder(
            agent, campaign.space, name=name, seed=agent_seed(campaign, place), goal=campaign.goal
        )

    @property
    def keeps_its_own_place(self) -> bool:
        """Whether it asks without a context, and so starts its list or random stream anew when rebuilt."""
        return not takes_context(self.recorder.agent, "ask")

    def tell(self, observation: Observation) -> None:
        self.guard.call("tell", partial(self.recorder.tell, *observation))

    def ask(self, context: Context) -> Params | None:
        _, points = self.guard.call("ask", partial(self.recorder.ask, 1, context))
        return points[0] if points else None

    def finish(self) -> None:
        self.guard.call("report", self.recorder.report)
        self.recorder.close()


def parent_of(history: History, parents: Sequence[str]) -> Parent | None:
    """The better parent, if the child starts from its checkpoint."""
    if not parents or not history.campaign.search.inherit:
        return None
    parent = history.experiments[parents[0]]
    assert parent.result.score is not None, "only successes are built on"
    return Parent(id=parent.id, score=parent.result.score, depth=parent.depth)


def observation_of(history: History, experiment: Experiment, scores: tuple[float, ...] = ()) -> Observation:
    context = Context(id=experiment.id, parent=parent_of(history, experiment.proposal.parents), scores=scores)
    return Observation(experiment.proposal.params, experiment.result.score, context)


def in_flight(history: History) -> tuple[Pending, ...]:
    proposals = (history.proposals[id] for id in history.in_flight)
    return tuple(Pending(x=p.params, parent=parent_of(history, p.parents)) for p in proposals)


def era(history: History) -> int:
    """Changes when a campaign starts over with experiments behind it."""
    return history.numbered - len(history.proposals)


def per_trace(space: Space, params: Params) -> Params:
    return {name: value for name, value in params.items() if space[name].per == "trace"}
