"""The stored form of an agent's documents. Add optional fields, and change none."""

import time
from typing import Literal, get_args
from uuid import uuid4

from pydantic import Field

from branchwork.agents.streams.fields import Row
from branchwork.config.base import Frozen
from branchwork.config.campaign import Goal
from branchwork.config.space import Space

Stream = Literal["tell", "ask", "report"]
STREAMS: tuple[Stream, ...] = get_args(Stream)


class RunStart(Frozen):
    """Which agent a run belongs to, and how the agent was built."""

    id: str = Field(default_factory=lambda: f"{time.time_ns()}-{uuid4().hex[:8]}")
    """Sorts by age."""
    time: float = Field(default_factory=time.time)
    agent: str
    space: Space
    seed: int
    goal: Goal


class TimedRow(Frozen):
    """One flattened document, with its stream and the time at which it was made."""

    stream: Stream
    time: float = Field(default_factory=time.time)
    data: Row


class RunStop(Frozen):
    """When and why a run ended."""

    time: float = Field(default_factory=time.time)
    reason: str


class Chunk(Frozen):
    """The rows of one write to the store. Each chunk can be read without the others."""

    format: Literal[1] = 1
    start: RunStart
    entries: list[TimedRow]
    stop: RunStop | None = None
