"""An agent's documents: a run has three streams, and lies in the store as numbered chunks."""

import json
import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args
from uuid import uuid4

from pydantic import Field, ValidationError

from branchwork.agents.fields import Row, point_of
from branchwork.agents.protocol import Context, Observation, Parent
from branchwork.config.base import Frozen
from branchwork.config.campaign import Goal
from branchwork.config.space import Space
from branchwork.errors import StoreError
from branchwork.store import Store
from branchwork.store.layout import CampaignKeys

if TYPE_CHECKING:
    import pyarrow

Stream = Literal["tell", "ask", "report"]
STREAMS: tuple[Stream, ...] = get_args(Stream)

logger = logging.getLogger(__name__)


class Start(Frozen):
    """What a run is about."""

    id: str = Field(default_factory=lambda: f"{time.time_ns()}-{uuid4().hex[:8]}")
    """Sorts by age."""
    time: float = Field(default_factory=time.time)
    agent: str
    space: Space
    seed: int
    goal: Goal


class Entry(Frozen):
    stream: Stream
    time: float = Field(default_factory=time.time)
    data: Row


class Stop(Frozen):
    time: float = Field(default_factory=time.time)
    reason: str


@dataclass
class Run:
    """All that one agent was told, proposed and believed, from its start with no knowledge."""

    start: Start
    entries: list[Entry] = field(default_factory=list)
    stop: Stop | None = None
    """None while the run goes on, and if a crash ended it."""

    def rows(self, stream: Stream) -> list[Row]:
        return [entry.data for entry in self.entries if entry.stream == stream]

    def table(self, stream: Stream) -> "pyarrow.Table":
        import pyarrow  # slow to load

        return pyarrow.Table.from_pylist(self.rows(stream))

    def behind(self, ask: int) -> tuple[list[Observation], Context]:
        """What the agent knew at that row of the ask stream: its observations, and the ask's context."""
        asked = self.rows("ask")[ask]
        told = [row for row in self.rows("tell") if row["known"] <= asked["known"]]
        if len(told) != asked["known"]:
            raise StoreError(f"part of the tell stream of {self.start.agent} is lost")
        observations = [Observation(point_of(self.start.space, row), row["y"], _place(row)) for row in told]
        around = {name: json.loads(asked[name]) for name in ("fixed", "pending")}
        return observations, _place(asked).replace(**around)

    def documents(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The run as bluesky's event model: pairs of a name and a start, descriptor, event or stop."""
        from branchwork.agents.event_model import documents_of  # which imports this module

        return documents_of(self)


def place_fields(context: Context) -> Row:
    """Which experiment a row is about, and its parent."""
    parent = context.parent.model_dump() if context.parent else dict.fromkeys(Parent.model_fields)
    return {"id": context.id} | {f"parent.{name}": value for name, value in parent.items()}


def _place(row: Row) -> Context:
    parent = {name: row[f"parent.{name}"] for name in Parent.model_fields}
    return Context(id=row["id"], parent=None if parent["id"] is None else Parent(**parent))


class Chunk(Frozen):
    """One write. Each can be read without the others."""

    format: Literal[1] = 1
    start: Start
    entries: list[Entry]
    stop: Stop | None = None


class StreamWriter:
    """Writes only keys of its own runs and reads none, so no earlier crash or loss can stop it."""

    def __init__(self, store: Store, campaign: str) -> None:
        self._store, self._root = store, CampaignKeys(campaign).agents
        self._written: dict[str, tuple[int, Stop | None]] = {}

    def save(self, runs: Iterable[Run]) -> None:
        """Write what is new in each run, as one chunk."""
        for run in runs:
            count, stop = self._written.get(run.start.id, (0, None))
            if len(run.entries) > count or run.stop is not stop:
                chunk = Chunk(start=run.start, entries=run.entries[count:], stop=run.stop)
                self._store.put(
                    f"{self._root}/{run.start.id}/{count:08}.json", chunk.model_dump_json().encode()
                )
                self._written[run.start.id] = len(run.entries), run.stop


def load_runs(store: Store, campaign: str) -> list[Run]:
    """The runs of all of a campaign's agents, oldest first."""
    root = CampaignKeys(campaign).agents
    runs: dict[str, Run] = {}
    for chunk in _chunks(store, store.keys(root)):
        run = runs.setdefault(chunk.start.id, Run(chunk.start))
        run.entries += chunk.entries
        run.stop = chunk.stop
    return list(runs.values())


def latest_reports(store: Store, campaign: str) -> dict[str, Row]:
    """What each agent believed when a run of it last ended, by the agent's name."""
    root = CampaignKeys(campaign).agents
    last_keys = {key.rpartition("/")[0]: key for key in store.keys(root)}
    return {
        chunk.start.agent: entry.data
        for chunk in _chunks(store, last_keys.values())
        for entry in chunk.entries
        if entry.stream == "report"
    }


def _chunks(store: Store, keys: Iterable[str]) -> Iterator[Chunk]:
    for key in keys:
        try:
            yield Chunk.model_validate_json(store.get(key) or b"")
        except ValidationError:
            logger.warning("left out %s/%s, which is damaged or from a newer Branchwork", store.url, key)
