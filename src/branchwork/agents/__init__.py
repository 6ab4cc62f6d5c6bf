"""Agents choose the next experiment. Each works alone in a notebook: tell, ask, report."""

from typing import TYPE_CHECKING

from branchwork._lazy import lazy_exports

if TYPE_CHECKING:
    from branchwork.agents.protocol import Agent, Context, Parent, Pending
    from branchwork.agents.recorder import Recorder
    from branchwork.agents.sampling import Random, Sobol

__all__ = ["Agent", "Context", "Parent", "Pending", "Random", "Recorder", "Sobol"]

__getattr__ = lazy_exports(
    __name__,
    {
        "Agent": "protocol",
        "Context": "protocol",
        "Parent": "protocol",
        "Pending": "protocol",
        "Random": "sampling",
        "Sobol": "sampling",
        "Recorder": "recorder",
    },
)
