"""From a campaign file's `agent` or `observers` entry to an agent. Loads nothing heavy."""

from pathlib import Path
from typing import Any

from branchwork.agents.guard import Guard
from branchwork.config.campaign import Campaign, Plugin
from branchwork.config.plugins import build, find_class
from branchwork.config.units import seconds
from branchwork.errors import UserError
from branchwork.runtime.seeds import derive_seed

PROPOSERS = {
    "random": "branchwork.agents.sampling:Random",
    "sobol": "branchwork.agents.sampling:Sobol",
    "sequential": "branchwork.agents.sequential:Sequential",
    "gp": "branchwork.agents.gp.agent:GP",
    "tpe": "branchwork.agents.tpe:TPE",
}
OBSERVERS = {
    "cluster": "branchwork.agents.observers:Cluster",
    "decomposition": "branchwork.agents.observers:Decomposition",
}
TIMEOUT = "1m"
"""For each call to a user's agent, unless its entry has a `timeout`."""


def agent_seed(campaign: Campaign, place: str) -> int:
    return derive_seed(campaign.seed, place)


def guard_for(spec: Plugin, place: str) -> Guard:
    default = None if spec.kind in PROPOSERS | OBSERVERS else TIMEOUT
    if (timeout := spec.options.get("timeout", default)) is None:
        return Guard(spec.kind, None)
    try:
        seconds(str(timeout))
    except UserError as error:
        raise UserError(f"{place}.timeout: {error}") from None
    return Guard(spec.kind, str(timeout))


def build_agent(spec: Plugin, campaign: Campaign, folder: Path | None, place: str) -> Any:
    """`place` is the entry's key in the campaign file."""
    observes = place == "observers"
    if spec.kind in (PROPOSERS if observes else OBSERVERS):
        right = "proposes, so it belongs under agent" if observes else "only reports: list it under observers"
        raise UserError(f"{place}: {spec.kind} {right}")
    cls = find_class(spec.kind, OBSERVERS if observes else PROPOSERS, folder, place)
    methods = ("tell", "report") if observes else ("tell", "ask", "report")
    spec = Plugin.model_validate(spec.model_dump(exclude={"timeout"}))
    return build(
        cls, spec, place, methods, campaign.space, seed=agent_seed(campaign, place), goal=campaign.goal
    )
