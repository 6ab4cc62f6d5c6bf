"""The graph of who built on whom: a lane for each trace, and experiments in the order proposed."""

from collections import Counter
from typing import NamedTuple

from branchwork.charts import Marker
from branchwork.ledger.history import History
from branchwork.report.markers import Markers, ancestry, leader

_MOST_LABELLED = 20
_MOST_SPACIOUS, _MOST_LANES = 6, 30
"""Traces that get wide lanes, and traces that get a lane at all."""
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


def lineage_of(history: History, markers: Markers) -> Lineage | None:
    """None if no experiment builds on another. An edge passes over the experiments that are not drawn."""
    if not history.inherits or not any(proposal.parents for proposal in history.proposals.values()):
        return None
    behind_leader = set(ancestry(history, leader(history)))
    traces = _traces_to_draw(history, markers, behind_leader)
    drawn = [id for id in markers if history.proposals[id].trace in traces]
    labelled = len(drawn) <= _MOST_LABELLED and len(traces) <= _MOST_SPACIOUS
    pitch, drop = (100, _DROP) if labelled else (64, _DROP) if len(traces) <= _MOST_SPACIOUS else (24, 7)
    lanes = {trace: pitch * row + 42 for row, trace in enumerate(sorted(traces))}
    columns = {id: column for column, id in enumerate(drawn)}
    nodes: dict[str, Node] = {}
    nearest: dict[str, Node | None] = {}
    edges: list[Edge] = []
    last_accepted: dict[int, Node] = {}
    for id, proposal in history.proposals.items():
        if id not in columns:
            nearest[id] = nearest[proposal.parents[0]] if proposal.parents else None
            continue
        marker, experiment = markers[id], history.experiments.get(id)
        accepted = marker.status == "accepted"
        node = nodes[id] = nearest[id] = Node(
            x=100 * (columns[id] + 0.5) / len(drawn),
            y=lanes[proposal.trace] + (0 if accepted else drop),
            marker=marker,
            score=experiment.result.score if experiment else None,
        )
        role = "ancestry" if id in behind_leader else "kept" if accepted else "dropped"
        for rank, parent_id in enumerate(proposal.parents):
            if parent := nearest[parent_id]:
                bowed = parent.y == node.y and accepted and parent != last_accepted.get(proposal.trace)
                edges.append(Edge(_curve(parent, node, bowed), parent.marker.tone, rank > 0, role))
        if accepted:
            last_accepted[proposal.trace] = node
    return Lineage(
        max(lanes.values()) + (66 if labelled else 30), lanes, list(nodes.values()), edges, labelled
    )


def _traces_to_draw(history: History, markers: Markers, behind_leader: set[str]) -> set[int]:
    """Those that led to the leader, and then the longest."""
    weights = Counter(history.proposals[id].trace for id in markers)
    weights.update({history.proposals[id].trace: len(markers) for id in markers if id in behind_leader})
    return {trace for trace, _ in weights.most_common(_MOST_LANES)}


def _curve(parent: Node, child: Node, bowed: bool) -> str:
    """A quadratic curve, bent so that it passes through no other experiment on the child's lane."""
    if bowed:
        x, y = (parent.x + child.x) / 2, child.y - 2 * _RISE
    elif abs(parent.y - child.y) > _DROP:  # from another lane
        x, y = child.x, parent.y
    else:
        x, y = parent.x + (child.x - parent.x) / 4, child.y
    return f"M{parent.x:.2f} {parent.y}Q{x:.2f} {y} {child.x:.2f} {child.y}"
