"""An agent with its answers checked and its documents kept."""

import inspect
import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from pydantic import validate_call

from branchwork.agents.fields import Columns, Row, checked_point, flatten, native, point_fields
from branchwork.agents.protocol import NO_CONTEXT, Context, Document, score_or_none
from branchwork.agents.streams import STREAMS, Entry, Run, Start, Stop, Stream, place_fields
from branchwork.config.campaign import Goal
from branchwork.config.space import Params, Space, check_params
from branchwork.errors import UserError


class Recorder:
    """Wraps an agent, and is one. It adds the fields that rebuild what the agent knew at each ask.

    If the agent has an attribute `layout` that changes (other than from None), its shapes may change too: the
    run is closed, and another starts with the whole tell stream.
    """

    @validate_call
    def __init__(
        self, agent: Any, space: Space, *, name: str = "", seed: int = 0, goal: Goal = "maximize"
    ) -> None:
        self.agent = agent
        self.runs = [Run(Start(agent=name or type(agent).__name__, space=space, seed=seed, goal=goal))]
        self._space = space
        self._columns = {stream: Columns() for stream in STREAMS}
        self._layout = getattr(agent, "layout", None)
        self._extent: Row = {"last": None, "known": 0}
        self._aware = {method for method in ("tell", "ask") if takes_context(agent, method)}

    def tell(self, x: Params, y: float | None, context: Context = NO_CONTEXT) -> Document:
        x, y = check_params(self._space, native(x)), score_or_none(y)
        document = self._call("tell", deepcopy(x), y, context=context)
        known = self._extent["known"] + 1
        self._extent = {"last": context.id, "known": known}
        return self._add("tell", document, x, place_fields(context) | {"y": y, "known": known})

    def ask(self, n: int = 1, context: Context = NO_CONTEXT) -> tuple[list[Document], list[Params]]:
        match answer := self._call("ask", n, context=context):
            case [[*documents], [*proposed]] if len(documents) == len(proposed) <= n:
                points = [checked_point(self._space, x, context.fixed) for x in proposed]
            case _:
                raise UserError(f"ask({n}) must return {n} documents and {n} points, not {answer!r:.80}")
        around = context.model_dump(include={"fixed", "pending"})
        own = place_fields(context) | self._extent | {name: json.dumps(around[name]) for name in around}
        return [self._add("ask", *pair, own) for pair in zip(documents, points, strict=True)], points

    def report(self) -> Document:
        document = self.agent.report()
        if not isinstance(document, Mapping) or "x" not in document:
            return self._add("report", document, None, self._extent)
        x = None if document["x"] is None else checked_point(self._space, document["x"], {})
        return self._add("report", document, None, point_fields(self._space, x) | self._extent)

    def close(self, reason: str = "finished") -> None:
        self.runs[-1].stop = Stop(reason=reason)

    def _call(self, method: str, *args: Any, context: Context) -> Any:
        given = {"context": context} if method in self._aware else {}
        return getattr(self.agent, method)(*args, **given)

    def _add(self, stream: Stream, document: object, x: Params | None, own: Row) -> Document:
        if not isinstance(document, Mapping):
            raise UserError(f"a {stream} document is a mapping of names to values, not {document!r:.60}")
        layout = getattr(self.agent, "layout", None)
        if self._layout not in (None, layout):
            self._restart(layout)
        self._layout = layout
        own = own if x is None else point_fields(self._space, x) | own
        try:
            row = own | dict(flatten({key: document[key] for key in document if key != "x"})) | own
            self._columns[stream].admit(row)
        except UserError as error:
            raise UserError(f"its {stream} document is refused: {error}") from None
        self.runs[-1].entries.append(Entry(stream=stream, data=row))
        return document

    def _restart(self, layout: object) -> None:
        self.close(f"the layout changed from {self._layout} to {layout}")
        ended = self.runs[-1]
        start = Start(**ended.start.model_dump(exclude={"id", "time"}))
        self.runs.append(Run(start, [Entry(stream="tell", data=row) for row in ended.rows("tell")]))
        self._columns |= {"ask": Columns(), "report": Columns()}


def takes_context(agent: object, method: str) -> bool:
    return hasattr(agent, method) and "context" in inspect.signature(getattr(agent, method)).parameters
