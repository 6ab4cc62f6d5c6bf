"""A run: the tell, ask and report streams of one agent."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from branchwork.agents.protocol import Context, Observation, Parent
from branchwork.agents.streams.event_model import documents_of
from branchwork.agents.streams.fields import Row, point_of
from branchwork.agents.streams.models import RunStart, RunStop, Stream, TimedRow
from branchwork.errors import StoreError

if TYPE_CHECKING:
    import pyarrow

_OF_PARENT = tuple(Parent.model_fields)


@dataclass
class Run:
    """All that one agent was told, proposed and believed, from its start with no knowledge."""

    start: RunStart
    entries: list[TimedRow] = field(default_factory=list)
    stop: RunStop | None = None
    """None while the run goes on, and if a crash ended it."""

    def rows(self, stream: Stream) -> list[Row]:
        """The flattened documents of `stream`, which is "tell", "ask" or "report"."""
        return [entry.data for entry in self.entries if entry.stream == stream]

    def table(self, stream: Stream) -> "pyarrow.Table":
        """The rows of `stream` as a PyArrow table."""
        import pyarrow  # slow to load

        return pyarrow.Table.from_pylist(self.rows(stream))

    def behind(self, ask: int) -> tuple[list[Observation], Context]:
        """The observations and the context that the agent had at row number `ask` of the ask stream.

        Raises:
            StoreError: Part of the tell stream is missing from the store.
        """
        asked = self.rows("ask")[ask]
        told = [row for row in self.rows("tell") if row["known"] <= asked["known"]]
        if len(told) != asked["known"]:
            raise StoreError(f"part of the tell stream of {self.start.agent} is lost")
        observations = [
            Observation(
                point_of(self.start.space, row),
                row["y"],
                _context_of(row, **json.loads(row.get("outcome") or "{}")),
            )
            for row in told
        ]
        around = {name: json.loads(asked[name]) for name in ("fixed", "pending", "inherits") if name in asked}
        return observations, _context_of(asked, **around)

    def documents(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The run as bluesky's event model: pairs of a name and a start, descriptor, event or stop."""
        return documents_of(self.start, self.entries, self.stop)


def experiment_fields(context: Context) -> Row:
    """Which experiment a row is about, and its parent."""
    parent = context.parent
    return {"id": context.id} | {f"parent.{name}": parent and getattr(parent, name) for name in _OF_PARENT}


def outcome_field(context: Context) -> Row:
    """The context's `metrics`, `stopped` and `outside` as JSON text, if any of them is set."""
    used = {name: value for name in ("metrics", "stopped", "outside") if (value := getattr(context, name))}
    return {"outcome": json.dumps(used) if used else None}


def _context_of(row: Row, **more: Any) -> Context:
    parent = {name: row[f"parent.{name}"] for name in _OF_PARENT}
    return Context(id=row["id"], parent=None if parent["id"] is None else Parent(**parent), **more)
