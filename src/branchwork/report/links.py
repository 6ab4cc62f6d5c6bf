"""Addresses in `branchwork ui`, relative to its root. Other programs link to them, so they stay."""

from collections.abc import Callable
from urllib.parse import quote

PORT = 8765

Link = Callable[[str], str]
"""From an experiment's id to the address that a page gives it, or to "" if it has none."""


def campaign_path(name: str) -> str:
    """The campaign's report, live."""
    return f"campaigns/{quote(name, safe='')}"


def experiment_path(name: str, id: str) -> str:
    """An experiment's curves, metrics, logs and files."""
    return f"{campaign_path(name)}/experiments/{quote(id, safe='')}"


def winner_path(name: str) -> str:
    """Leads to the files of whichever experiment is the winner, or the best so far."""
    return f"{campaign_path(name)}/winner"


def checkpoint_path(name: str, id: str) -> str:
    """An experiment's whole checkpoint, as one tar file."""
    return f"{experiment_path(name, id)}/checkpoint.tar"


def benchmark_path(run: str, ending: str) -> str:
    """A file of a run of the `benchmark` deployment: `csv`, `ecdf.png` or `convergence.png`."""
    return f"benchmarks/{run}.{ending}"
