"""The graph of who built on whom: a lane for each trace, and experiments in the order proposed."""

from typing import NamedTuple

from branchwork.report.charts import Marker, leader, marker_of
from branchwork.search.history import History

_MOST_LABELLED = 20
_DROP = 22
"""How far below its lane an experiment lies unless it was accepted."""
_RISE = 10
"""How far an edge bows to pass over the accepted experiments that lie between its ends."""


class Node(NamedTuple):
    x: float
    """In percent of the width; `y` is in pixels."""
    y: int
    marker: Marker
    score: float | None


class Edge(NamedTuple):
    path: str
    tone: int
    merged: bool
    """Whether it comes from a second parent."""
    role: str
    """`ancestry` if it leads to the winner, else `kept` or `dropped` as its child was."""


class Lineage(NamedTuple):
    height: int
    lanes: dict[int, int]
    """The height at which each trace's accepted experiments lie."""
    nodes: list[Node]
    edges: list[Edge]
    labelled: bool


def lineage_of(history: History) -> Lineage:
    labelled = len(history.proposals) <= _MOST_LABELLED
    pitch = 100 if labelled else 64
    lanes = {trace: pitch * row + 42 for row, trace in enumerate(sorted(history.traces))}
    ancestry = _ancestry(history)
    nodes: dict[str, Node] = {}
    edges: list[Edge] = []
    last_accepted: dict[int, str] = {}
    for column, (id, proposal) in enumerate(history.proposals.items()):
        marker, experiment = marker_of(history, id), history.experiments.get(id)
        accepted = marker.status == "accepted"
        node = nodes[id] = Node(
            x=100 * (column + 0.5) / len(history.proposals),
            y=lanes[proposal.trace] + (0 if accepted else _DROP),
            marker=marker,
            score=experiment.result.score if experiment else None,
        )
        role = "ancestry" if id in ancestry else "kept" if accepted else "dropped"
        for rank, parent in enumerate(proposal.parents):
            bowed = nodes[parent].y == node.y and accepted and parent != last_accepted.get(proposal.trace)
            edges.append(Edge(_curve(nodes[parent], node, bowed), nodes[parent].marker.tone, rank > 0, role))
        if accepted:
            last_accepted[proposal.trace] = id
    return Lineage(pitch * len(lanes) + 8, lanes, list(nodes.values()), edges, labelled)


def _ancestry(history: History) -> set[str | None]:
    """The leader and all that it descends from. A parent is always proposed before its child."""
    found = {leader(history)}
    for proposal in reversed(history.proposals.values()):
        if proposal.id in found:
            found.update(proposal.parents)
    return found


def _curve(parent: Node, child: Node, bowed: bool) -> str:
    """A quadratic curve, bent so that it passes through no other experiment on the child's lane."""
    if bowed:
        x, y = (parent.x + child.x) / 2, child.y - 2 * _RISE
    elif abs(parent.y - child.y) > _DROP:  # from another lane
        x, y = child.x, parent.y
    else:
        x, y = parent.x + (child.x - parent.x) / 4, child.y
    return f"M{parent.x:.2f} {parent.y}Q{x:.2f} {y} {child.x:.2f} {child.y}"
