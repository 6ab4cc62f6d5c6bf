"""Agents choose the next experiment. Each works alone in a notebook: tell, ask, report."""

from typing import TYPE_CHECKING

from branchwork._lazy import lazy_exports

if TYPE_CHECKING:
    from branchwork.agents.bluesky import BlueskyOptimizer
    from branchwork.agents.conformance import check_agent, check_observer
    from branchwork.agents.gp.agent import GP
    from branchwork.agents.observers import Cluster, Decomposition
    from branchwork.agents.protocol import Agent, Context, Parent, Pending
    from branchwork.agents.recorder import Recorder
    from branchwork.agents.sampling import Random, Sobol
    from branchwork.agents.sequential import Sequential
    from branchwork.agents.streams import Run, load_runs
    from branchwork.agents.tpe import TPE

__all__ = [
    "GP",
    "TPE",
    "Agent",
    "BlueskyOptimizer",
    "Cluster",
    "Context",
    "Decomposition",
    "Parent",
    "Pending",
    "Random",
    "Recorder",
    "Run",
    "Sequential",
    "Sobol",
    "check_agent",
    "check_observer",
    "load_runs",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "GP": "gp.agent",
        "TPE": "tpe",
        "Agent": "protocol",
        "BlueskyOptimizer": "bluesky",
        "Cluster": "observers",
        "Context": "protocol",
        "Decomposition": "observers",
        "Parent": "protocol",
        "Pending": "protocol",
        "Random": "sampling",
        "Recorder": "recorder",
        "Run": "streams",
        "Sequential": "sequential",
        "Sobol": "sampling",
        "check_agent": "conformance",
        "check_observer": "conformance",
        "load_runs": "streams",
    },
)
