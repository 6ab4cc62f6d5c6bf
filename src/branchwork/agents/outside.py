"""Proposals from outside a campaign's process, made from its ledger and left in its inbox."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from branchwork.agents.fields import checked_point
from branchwork.agents.inbox import Advice, Inbox
from branchwork.agents.member import Member, era, in_flight, observation_of, parent_of, per_trace
from branchwork.agents.protocol import Context, Observation, Pending, identity
from branchwork.agents.streams import StreamWriter
from branchwork.config.space import Params, check_params
from branchwork.errors import UserError
from branchwork.search.history import Experiment, History
from branchwork.store import Store


def suggest(store: Store, history: History, values: Mapping[str, object], source: str) -> Advice:
    """Post a person's proposal. It may leave out `per: trace` params, which its trace then supplies."""
    space = history.campaign.space
    given = {name: axis for name, axis in space.items() if name in values or axis.per != "trace"}
    params = check_params(given, values)
    _check_against_ledger(params, history)
    token = f"person-{era(history)}-{hashlib.sha256(identity(params).encode()).hexdigest()[:16]}"
    advice = Advice(params=params, source=source, token=token)
    if token in history.tokens:
        raise UserError("these values were suggested before, and have been taken up")
    if not Inbox(store, history.campaign.name).post(advice):
        raise UserError("these values are already in the inbox")
    return advice


def _check_against_ledger(params: Params, history: History) -> None:
    """Refuse now what the campaign would drop, or never find a slot for."""
    campaign = history.campaign
    if not campaign.search.inherit:
        for earlier in history.proposals.values():
            if earlier.params == params:
                raise UserError(f"{earlier.id} already has these values")
    kept = per_trace(campaign.space, params)
    traces = [{name: trace.latest[name] for name in kept} for trace in history.traces.values()]
    if len(traces) >= campaign.search.traces and kept not in traces:
        raise UserError(f"{', '.join(kept)}: fixed along each trace, so leave it out or choose from {traces}")


def respond(store: Store, history: History) -> Advice | None:
    """Let the campaign's `async_agent` answer the newest relevant experiment, unless that has been done.

    Whatever event woke it, it is told the whole ledger, and the proposal's token names the experiment
    that it answers. So a late, doubled or lost event changes nothing.
    """
    campaign = history.campaign
    if campaign.async_agent is None or history.finished:
        return None
    agent = Member(campaign.async_agent, campaign, None, "async_agent", f"async:{campaign.async_agent.kind}")
    is_relevant = _hook(agent, "trigger_condition", lambda experiment: True)
    relevant = [experiment for experiment in history.experiments.values() if is_relevant(experiment.row())]
    if not relevant:
        return None
    inbox, token = Inbox(store, campaign.name), f"after-{relevant[-1].id}"
    waiting = [advice for advice in inbox.entries() if advice.token not in history.tokens]
    if token in history.tokens or any(advice.token == token for advice in waiting):
        return None
    for experiment in relevant:
        agent.tell(_unpacked(agent, history, experiment))
    params = _new_params(agent, history, relevant[-1], waiting)
    advice = None if params is None else Advice(params=params, source=agent.name, token=token)
    if advice and not inbox.post(advice):
        return None  # another run was quicker
    try:
        agent.finish()
    finally:
        StreamWriter(store, campaign.name).save(agent.recorder.runs)
    return advice


def _hook(agent: Member, name: str, default: Callable[[Any], Any]) -> Callable[[Any], Any]:
    method = getattr(agent.recorder.agent, name, default)
    return lambda argument: agent.guard.call(name, partial(method, argument))


def _unpacked(agent: Member, history: History, experiment: Experiment) -> Observation:
    match unpacked := _hook(agent, "unpack_run", lambda row: (row["params"], row["score"]))(experiment.row()):
        case [Mapping() as x, y]:
            return observation_of(history, experiment)._replace(x=dict(x), y=y)
    raise UserError(
        f"the agent {agent.name} failed in unpack_run: it must return x and y, not {unpacked!r:.60}"
    )


def _new_params(agent: Member, history: History, newest: Experiment, waiting: list[Advice]) -> Params | None:
    """An agent that keeps its own place is asked on, past what it proposed in earlier runs."""
    context = _next_context(history, newest, waiting)
    earlier = [p.params for p in history.proposals.values()] + [advice.params for advice in waiting]
    for _ in range(len(earlier) + 1 if agent.keeps_its_own_place else 1):
        if (point := agent.ask(context)) is None:
            return None
        planned = _hook(agent, "measurement_plan", dict)(point)
        params = agent.guard.call(
            "measurement_plan", partial(checked_point, history.campaign.space, planned, {})
        )
        if params not in earlier:
            break
    return params


def _next_context(history: History, newest: Experiment, waiting: list[Advice]) -> Context:
    """The slot is not known yet, so the agent is asked for a child on the newest experiment's trace."""
    space, head = history.campaign.space, history.traces[newest.proposal.trace].head
    parent = parent_of(history, [head.id] if head else [])
    fixed = per_trace(space, head.proposal.params) if head else {}
    queued = [
        Pending(x=x, parent=parent)
        for advice in waiting
        if (x := fixed | advice.params).keys() == space.keys()
    ]
    return Context(parent=parent, fixed=fixed, pending=(*in_flight(history), *queued))
