"""The `auto` agent, which a campaign has unless it names another."""

import random
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from branchwork.agents.arguments import checked_arguments
from branchwork.agents.goals import Shortlist
from branchwork.agents.gp.agent import GP
from branchwork.agents.gp.encoding import Encoding
from branchwork.agents.protocol import NO_CONTEXT, Context, Document, Observation
from branchwork.agents.sampler import DRAWS
from branchwork.agents.sampling import Sobol
from branchwork.agents.scaling import Array, bounded, with_log_tail
from branchwork.agents.small_gp import SmallProcess
from branchwork.config.campaign import Count, Goal
from branchwork.config.constraints import Constraint
from branchwork.config.space import Choice, Params, Space, active
from branchwork.runtime.seeds import derive_seed

NUDGE = 0.15
"""The standard deviation of a change to a parameter, as a share of its range."""
BEST, NEWEST = 40, 60
"""The observations that the model is fitted to."""
CANDIDATES = 256
STEPS = (0.15, 0.05, 0.01)
"""How far each round of the search for a candidate looks around the best so far."""


class Auto(Sobol):
    """A parent's first child keeps its params, and each further child changes some of them a little.

    Roots are Sobol points. Where nothing inherits, those after the warm-up have the greatest expected
    improvement under a Gaussian process. With constraints or objectives, `gp` chooses the roots.
    """

    @checked_arguments
    def __init__(
        self,
        space: Space,
        *,
        seed: int = 0,
        goal: Goal = "maximize",
        constraints: Mapping[str, Constraint] | None = None,
        objectives: Mapping[str, Goal] | None = None,
        warmup: Count = 7,
    ) -> None:
        """The arguments are those of every built-in agent, and `warmup`: the number of Sobol points.

        Raises:
            UserError: An argument is not valid.
        """
        super().__init__(space, seed=seed, goal=goal, constraints=constraints, objectives=objectives)
        self._warmup, self._encoding = warmup, Encoding(space, [])
        self._params: dict[str, Params] = {}
        self._roots = Shortlist(self._goals, best=BEST, newest=NEWEST)
        self._gp = None
        if constraints or objectives:
            self._gp = GP(space, seed=seed, goal=goal, constraints=constraints, objectives=objectives)

    def tell(self, x: Params, y: float | None, context: Context = NO_CONTEXT) -> Document:
        """As every built-in agent's. `context.id` is how a later `context.parent` names this point."""
        if self._gp and context.parent is None:
            self._gp.tell(x, y, context)
        return super().tell(x, y, context)

    def _learn(self, observation: Observation) -> None:
        if observation.context.id is not None:
            self._params[observation.context.id] = observation.x
        if observation.context.parent is None:
            self._roots.add(observation)

    def _propose(self, context: Context) -> tuple[Params, Document]:
        if context.parent and (inherited := self._params.get(context.parent.id)) is not None:
            return self._untried(islice(self._near(inherited, context), DRAWS), context), {"modelled": False}
        if self._gp:
            pending = tuple(each for each in self._pending if each.parent is None)
            documents, points = self._gp.ask(1, Context(fixed=context.fixed, pending=pending))
            return self._untried(points, context), {"modelled": documents[0]["acquisition"] is not None}
        told = self._roots.observations()
        is_early = context.inherits or self._number < self._warmup
        if is_early or not self._space or len({o.y for o in told} - {None}) < 2:
            return super()._propose(context)[0], {"modelled": False}
        return self._untried(self._most_promising(told, context), context), {"modelled": True}

    def _near(self, x: Params, context: Context) -> Iterator[Params]:
        """`x`, brought into the space; and then points in which about half of its values are changed."""
        generator, space = random.Random(derive_seed(self._seed, "nudge", self._number)), self._space
        changed: set[str] = set()
        while True:
            point: Params = {}
            for name, axis in space.items():
                if name not in x or (name in changed and isinstance(axis, Choice)):
                    point[name] = axis.from_unit(generator.random())
                elif name in changed or not axis.contains(x[name]):
                    unit = axis.to_unit(x[name]) + generator.gauss(0, NUDGE)
                    point[name] = axis.from_unit(min(max(unit, 0), 1))
                else:
                    point[name] = axis.check(x[name])
            yield active(space, point | context.fixed)
            changed = {name for name in space if generator.random() < 0.5}

    def _most_promising(self, told: list[Observation], context: Context) -> Iterator[Params]:
        encoding, generator = (
            self._encoding,
            np.random.default_rng(derive_seed(self._seed, "search", self._number)),
        )
        known = encoding.positions([o.x for o in told])
        targets = _targets(told, self._goals.sign)
        process = SmallProcess(encoding.features(known, [None]), targets)
        if self._pending:
            process.believe(encoding.features(encoding.positions([each.x for each in self._pending]), [None]))
        is_fixed, fixed = [name in context.fixed for name in self._space], encoding.positions([context.fixed])
        positions, values = np.empty((0, known.shape[1])), np.empty(0)
        fresh = np.vstack(
            [generator.random((CANDIDATES, known.shape[1])), self._around(known, targets, 0.1, generator)]
        )
        for step in (*STEPS, 0):
            fresh = encoding.rounded(np.where(is_fixed, fixed, fresh))
            positions = np.vstack([positions, fresh])
            values = np.hstack([values, process.expected_improvement(encoding.features(fresh, [None]))])
            fresh = self._around(positions, values, step, generator)
        for index in np.argsort(-values, kind="stable"):
            yield active(self._space, encoding.point(positions[index]) | context.fixed)

    def _around(self, positions: Array, values: Array, step: float, generator: np.random.Generator) -> Array:
        """Neighbours of the best four positions. Some coordinates are drawn anew, as a choice needs."""
        centres = generator.choice(positions[np.argsort(-values, kind="stable")[:4]], CANDIDATES // 4)
        moved = centres + step * generator.standard_normal(centres.shape)
        return np.where(generator.random(centres.shape) < 0.1, generator.random(centres.shape), moved)


def _targets(told: list[Observation], sign: float) -> Array:
    """The worst score is 0, which is what the model expects far from all points. That keeps it off the edges.

    A failure counts as the worst score.
    """
    scored = np.array([o.y is not None for o in told])
    values = with_log_tail(bounded([o.gain(sign) for o in told])[scored])
    targets = np.full(len(told), values.min())
    targets[scored] = values
    return np.asarray(targets - values.min())
