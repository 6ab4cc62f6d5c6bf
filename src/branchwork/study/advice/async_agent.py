"""An agent in another process, which reads a campaign's ledger and leaves proposals in its inbox."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from branchwork.agents.protocol import Context, Observation, Pending
from branchwork.agents.streams.fields import checked_point
from branchwork.agents.streams.run import Run
from branchwork.agents.streams.storage import save_answer
from branchwork.config.space import Params, active
from branchwork.config.space_changes import fits
from branchwork.errors import UserError
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.store import Store
from branchwork.study.advice.estimates import ScoreEstimator
from branchwork.study.advice.given import values_of
from branchwork.study.advice.inbox import Advice, Inbox
from branchwork.study.advice.observations import in_flight, observation_of, parent_of
from branchwork.study.advice.supervised import SupervisedAgent


def respond(store: Store, history: History) -> Advice | None:
    """Let the campaign's `async_agent` answer the newest relevant experiment, unless that has been done.

    Whatever event woke it, it is told the whole ledger, and the proposal's token names the experiment
    that it answers. So a late, doubled or lost event changes nothing.
    """
    campaign = history.campaign
    if campaign.async_agent is None or history.finished:
        return None
    agent = SupervisedAgent(
        campaign.async_agent,
        campaign,
        None,
        "async_agent",
        f"async:{campaign.async_agent.kind}",
        history.discarded,
    )
    is_relevant = _hook(agent, "trigger_condition", lambda experiment: True)
    relevant = [experiment for experiment in history.experiments.values() if is_relevant(experiment.row())]
    if not relevant:
        return None
    inbox, token = Inbox(store, campaign.name), f"after-{relevant[-1].id}"
    waiting = [advice for advice in inbox.entries() if advice.token not in history.answered]
    if token in history.answered or any(advice.token == token for advice in waiting):
        return None
    agent.learn_from(history.earlier.values())
    estimator = ScoreEstimator(store, campaign.name)
    scores = {id: estimator.score_of(history, experiment) for id, experiment in history.experiments.items()}
    for experiment in relevant:
        if observation := observation_of(history, experiment, scores[experiment.id]):
            agent.tell(_unpacked(agent, experiment, observation))
    params = _new_params(agent, history, relevant[-1], waiting)
    advice = None if params is None else Advice(params=params, source=agent.name, token=token)
    if advice and not inbox.post(advice):
        return None  # another run was quicker
    try:
        agent.finish()
    finally:
        for run in agent.recorder.runs:
            save_answer(store, campaign.name, _with_last_ask_only(run))
    return advice


def _with_last_ask_only(run: Run) -> Run:
    """The earlier asks only wound the agent on to where it was, and there are more of them each time."""
    last = next((entry for entry in reversed(run.entries) if entry.stream == "ask"), None)
    return Run(run.start, [e for e in run.entries if e.stream != "ask" or e is last], run.stop)


def _hook(agent: SupervisedAgent, name: str, default: Callable[[Any], Any]) -> Callable[[Any], Any]:
    method = getattr(agent.recorder.agent, name, default)
    return lambda argument: agent.call(name, partial(method, argument))


def _unpacked(agent: SupervisedAgent, experiment: Experiment, observation: Observation) -> Observation:
    row = experiment.row() | {"params": observation.x, "score": observation.y}
    match unpacked := _hook(agent, "unpack_run", lambda row: (row["params"], row["score"]))(row):
        case [Mapping() as x, y]:
            return observation._replace(x=dict(x), y=y)
    raise UserError(
        f"the agent {agent.name} failed in unpack_run: it must return x and y, not {unpacked!r:.60}"
    )


def _new_params(
    agent: SupervisedAgent, history: History, newest: Experiment, waiting: list[Advice]
) -> Params | None:
    """An agent that starts its sequence anew is asked repeatedly, until it gives a point that is new."""
    context = _next_context(history, newest, waiting)
    earlier = [p.params for p in history.proposals.values()] + [advice.params for advice in waiting]
    for _ in range(len(earlier) + 1 if agent.needs_replay else 1):
        if (point := agent.ask(context)) is None:
            return None
        planned = _hook(agent, "measurement_plan", dict)(point)
        params = agent.call("measurement_plan", partial(checked_point, history.campaign.space, planned, {}))
        if params not in earlier:
            break
    return params


def _next_context(history: History, newest: Experiment, waiting: list[Advice]) -> Context:
    """The slot is not known yet, so the agent is asked for a child on the newest experiment's trace."""
    space, trace = history.campaign.space, history.traces[newest.proposal.trace]
    values = values_of(history, trace) if trace.head else None
    parent = parent_of(history, [trace.head.id] if trace.head and values is not None else [])
    fixed = values or {}
    queued = [
        Pending(x=x, parent=parent)
        for advice in waiting
        if fits(space, x := fixed | advice.params)
        and x.keys() == active(space, dict.fromkeys(space) | x).keys()
    ]
    return Context(parent=parent, fixed=fixed, pending=(*in_flight(history), *queued))
