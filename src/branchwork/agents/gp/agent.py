"""The `gp` agent. PyTorch loads with the first fit, so building one and its warm-up are quick."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from branchwork.agents.arguments import checked_arguments
from branchwork.agents.goals import Shortlist
from branchwork.agents.protocol import Context, Document, Observation
from branchwork.agents.sampling import Sobol
from branchwork.agents.streams.fields import point_fields
from branchwork.config.campaign import Count, Goal
from branchwork.config.constraints import Constraint
from branchwork.config.space import Params, Space
from branchwork.runtime.seeds import derive_seed

if TYPE_CHECKING:
    from branchwork.agents.gp.belief import Belief

MOST = 400
"""Observations in a fit, whose cost is cubic. Beyond this, half are the newest and half the best."""

logger = logging.getLogger(__name__)


class GP(Sobol):
    """Sobol points until `warmup` have been proposed, then the greatest expected improvement."""

    @checked_arguments
    def __init__(
        self,
        space: Space,
        *,
        seed: int = 0,
        goal: Goal = "maximize",
        constraints: Mapping[str, Constraint] | None = None,
        objectives: Mapping[str, Goal] | None = None,
        warmup: Count | None = None,
    ) -> None:
        """The arguments but `warmup` are those of every built-in agent. Raises a UserError if one is bad."""
        super().__init__(space, seed=seed, goal=goal, constraints=constraints, objectives=objectives)
        self._warmup = warmup or min(2 * len(space) + 2, 10)
        self._shortlist = Shortlist(self._goals, best=MOST // 2, newest=MOST // 2)
        self._belief: Belief | None = None

    def report(self) -> Document:
        """Adds the model's state, and the tried values that it would favour for the latest parent."""
        belief = favourite = None
        with _falling_back():
            belief = self._believe()
            favourite = belief.favourite(self._last.parent) if belief else None
        return {
            **super().report(),
            **point_fields(self._space, favourite, "favourite"),
            **self._state(belief),
        }

    def _learn(self, observation: Observation) -> None:
        self._shortlist.add(observation)
        self._belief = None

    def _propose(self, context: Context) -> tuple[Params, Document]:
        with _falling_back():
            if self._number >= self._warmup and (belief := self._believe()):
                from branchwork.agents.gp.acquisition import Acquisition

                acquisition = Acquisition(belief, context, self._pending)
                x = self._untried(
                    acquisition.ranked(derive_seed(self._seed, "search", self._number)), context
                )
                return x, {**acquisition.describe(x), **self._state(belief)}
        return super()._propose(context)[0], {"success": None, **self._state(None)}

    def _believe(self) -> "Belief | None":
        """None while there is nothing to learn from, because all outcomes are the same."""
        if (
            self._belief is None
            and self._space
            and self._outcomes_differ(told := self._shortlist.observations())
        ):
            from branchwork.agents.gp.belief import Belief

            self._belief = Belief(
                self._space, self._goals, told, derive_seed(self._seed, "forest", self._known)
            )
        return self._belief

    def _outcomes_differ(self, told: list[Observation]) -> bool:
        metrics = [*self._goals.constraints, *self._goals.objectives]
        return len({None if o.y is None else (o.y, *map(o.context.metrics.get, metrics)) for o in told}) > 1

    def _state(self, belief: "Belief | None") -> Document:
        return belief.state() if belief else {"lengthscale": dict.fromkeys(self._space), "noise": None}


@contextmanager
def _falling_back() -> Iterator[None]:
    """Rounding can make a covariance matrix indefinite, which PyTorch's libraries raise as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        logger.warning("gp goes on without its model until it knows more, since that failed: %s", error)
