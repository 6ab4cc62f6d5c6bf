"""The `gp` agent. PyTorch loads with the first fit, so building one and its warm-up are quick."""

from typing import TYPE_CHECKING

from pydantic import validate_call

from branchwork.agents.fields import point_fields
from branchwork.agents.protocol import Context, Document
from branchwork.agents.sampling import Sobol
from branchwork.config.campaign import Count, Goal
from branchwork.config.space import Params, Space
from branchwork.runtime.seeds import derive_seed

if TYPE_CHECKING:
    from branchwork.agents.gp.belief import Belief


class GP(Sobol):
    """Sobol points until `warmup` have been proposed, then the greatest expected improvement."""

    @validate_call
    def __init__(
        self, space: Space, *, seed: int = 0, goal: Goal = "maximize", warmup: Count | None = None
    ) -> None:
        super().__init__(space, seed=seed, goal=goal)
        self._warmup = warmup or min(2 * len(space) + 2, 10)
        self._belief: Belief | None = None

    def report(self) -> Document:
        """Adds the model's state, and the tried values that it would favour for the latest parent."""
        belief = self._believe()
        favourite = belief.favourite(self._told[-1].context.parent) if belief else None
        fields = point_fields(self._space, favourite, "favourite")
        return {**super().report(), **fields, **self._state(belief)}

    def _propose(self, context: Context) -> tuple[Params, Document]:
        belief = self._believe() if self._number >= self._warmup else None
        if belief is None:
            return super()._propose(context)[0], {"success": None, **self._state(None)}
        from branchwork.agents.gp.acquisition import Acquisition

        acquisition = Acquisition(belief, context, self._pending)
        x = self._untried(acquisition.ranked(derive_seed(self._seed, "search", self._number)), context)
        return x, {**acquisition.describe(x), **self._state(belief)}

    def _believe(self) -> "Belief | None":
        """None while there is nothing to learn from, because all outcomes are the same."""
        if not self._space or len({observation.y for observation in self._told}) < 2:
            return None
        if self._belief is None or self._belief.known != len(self._told):
            from branchwork.agents.gp.belief import Belief

            self._belief = Belief(
                self._space, self._sign, self._told, derive_seed(self._seed, "forest", len(self._told))
            )
        return self._belief

    def _state(self, belief: "Belief | None") -> Document:
        return belief.state() if belief else {"lengthscale": dict.fromkeys(self._space), "noise": None}
