"""An adapter that lets a bluesky RunEngine drive an agent. It does not import bluesky."""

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
    """Any agent as the `Optimizer` of bluesky-adaptive 1.0. Name its parameters after the actuators."""

    def __init__(self, agent: Agent, objective: str, *, goal: Goal | None = None) -> None:
        """Wrap an agent.

        Args:
            agent: Proposes the points, and is told their scores.
            objective: The key of the score in what the problem's evaluation function returns.
            goal: Which points `get_best_points` calls best. By default, the agent's attribute `goal`.

        Raises:
            UserError: `goal` contradicts the agent's.
        """
        agents = getattr(agent, "goal", None)
        if goal and agents and goal != agents:
            raise UserError(f"goal is {goal}, but the agent was built to {agents}; give the agent the goal")
        self._agent, self._objective = agent, objective
        self._goal = goal or agents
        self._ids = count()
        self._points: dict[Any, Params] = {}
        self._scores: dict[Any, float] = {}
        self._ahead: list[Params] = []

    def suggest(self, num_points: int | None = None) -> list[dict[str, Any]]:
        """The next `num_points` points, by default one, each with an `_id`."""
        wanted = num_points or 1
        if (lacking := wanted - len(self._ahead)) > 0:
            self._ahead += self._agent.ask(lacking)[1]
        points, self._ahead = self._ahead[:wanted], self._ahead[wanted:]
        return self.register_suggestions(points)

    def should_stop(self) -> tuple[bool, str | None]:
        """Whether the agent has no more to propose, and the reason to give.

        Finding that out takes an `ask`, whose point is kept for the next `suggest`.
        """
        self._ahead = self._ahead or list(self._agent.ask(1)[1])
        return (False, None) if self._ahead else (True, "the agent has no more to propose")

    def register_suggestions(self, suggestions: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """The points, each with a new `_id` by which its outcome can name it."""
        new = {next(self._ids): {name: x[name] for name in x if name != _ID} for x in suggestions}
        self._points |= new
        return [{**x, _ID: id} for id, x in new.items()]

    def ingest(self, points: Sequence[Mapping[str, Any]]) -> None:
        """Tell the agent these outcomes.

        Each holds its score and the `_id` of its suggestion. One that was not suggested, such as a
        baseline, holds its parameters in place of an `_id`.

        Raises:
            UserError: An outcome has no score, or the agent refuses it.
        """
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
        """Tell the agent that these suggestions failed."""
        for failed in suggestions:
            self._agent.tell(self._points[failed[_ID]], None)

    def get_best_points(self) -> list[tuple[Any, Params, dict[str, float]]]:
        """A list of the best point's id, params and score. It is empty until there is a score.

        Raises:
            UserError: Neither the agent nor this adapter has a `goal`.
        """
        if self._goal not in ("maximize", "minimize"):
            raise UserError('the agent has no attribute `goal`, so pass goal="maximize" or goal="minimize"')
        if not self._scores:
            return []
        id = (max if self._goal == "maximize" else min)(self._scores, key=self._scores.__getitem__)
        return [(id, self._points[id], {self._objective: self._scores[id]})]
