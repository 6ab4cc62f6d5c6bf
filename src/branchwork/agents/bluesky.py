"""Lock-step use from a bluesky RunEngine. Imports nothing of bluesky's."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from branchwork.agents.arguments import score_or_none
from branchwork.agents.protocol import Agent
from branchwork.config.campaign import Goal
from branchwork.config.space import Params
from branchwork.errors import UserError, suggestion

_ID = "_id"


class BlueskyOptimizer:
    """Any agent as the `Optimizer` of bluesky-adaptive 1.0. Its parameters bear the actuators' names.

    `objective` is the key of the score in what the problem's evaluation function returns.
    """

    def __init__(self, agent: Agent, objective: str, *, goal: Goal = "maximize") -> None:
        """`goal` is the agent's own; here it only picks the best point."""
        self._agent, self._objective = agent, objective
        self._choose = max if goal == "maximize" else min
        self._ids = count()
        self._points: dict[Any, Params] = {}
        self._scores: dict[Any, float] = {}
        self._ahead: list[Params] = []

    def suggest(self, num_points: int | None = None) -> list[dict[str, Any]]:
        wanted = num_points or 1
        if (lacking := wanted - len(self._ahead)) > 0:
            self._ahead += self._agent.ask(lacking)[1]
        points, self._ahead = self._ahead[:wanted], self._ahead[wanted:]
        return self.register_suggestions(points)

    def should_stop(self) -> tuple[bool, str | None]:
        """Only an ask shows whether the agent has more, so its point is kept for the next `suggest`."""
        self._ahead = self._ahead or list(self._agent.ask(1)[1])
        return (False, None) if self._ahead else (True, "the agent has no more to propose")

    def register_suggestions(self, suggestions: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        new = {next(self._ids): {name: x[name] for name in x if name != _ID} for x in suggestions}
        self._points |= new
        return [{**x, _ID: id} for id, x in new.items()]

    def ingest(self, points: Sequence[Mapping[str, Any]]) -> None:
        """An outcome that answers no suggestion, such as a baseline, holds its parameters and score alone."""
        for outcome in points:
            if self._objective not in outcome:
                raise UserError(
                    f"the outcome has no {self._objective!r}; {suggestion(self._objective, outcome)}"
                )
            id = outcome[_ID] if _ID in outcome else next(self._ids)
            given = {name: outcome[name] for name in outcome if name not in (_ID, self._objective)}
            y = score_or_none(outcome[self._objective])
            self._agent.tell(self._points.setdefault(id, given), y)
            if y is not None:
                self._scores[id] = y

    def register_failures(self, suggestions: Sequence[Mapping[str, Any]]) -> None:
        for failed in suggestions:
            self._agent.tell(self._points[failed[_ID]], None)

    def get_best_points(self) -> list[tuple[Any, Params, dict[str, float]]]:
        if not self._scores:
            return []
        id = self._choose(self._scores, key=self._scores.__getitem__)
        return [(id, self._points[id], {self._objective: self._scores[id]})]
