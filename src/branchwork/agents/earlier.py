"""The results of an earlier campaign, from which the default agent can learn."""

from collections.abc import Sequence
from typing import NamedTuple

from branchwork.config.space import Params, Space


class Earlier(NamedTuple):
    """What an earlier campaign tried, and how well each point did."""

    name: str
    space: Space
    """Its own space, which need only overlap with that of the campaign that learns from it."""
    points: Sequence[Params]
    merits: Sequence[float | None]
    """One for each point, on any scale. Higher is better, and None is a failure."""
