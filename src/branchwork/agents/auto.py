"""The `auto` agent, which a campaign has unless it names another."""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from branchwork.agents.allowed import Allowed
from branchwork.agents.arguments import checked_arguments
from branchwork.agents.candidates import CandidateSearch, Rating
from branchwork.agents.earlier import Earlier
from branchwork.agents.goals import Shortlist
from branchwork.agents.gp.agent import GP
from branchwork.agents.gp.encoding import Encoding
from branchwork.agents.gp.normal import expected_excess
from branchwork.agents.gp.process import GaussianProcess, Hyperparameters, fit_by_rprop
from branchwork.agents.gp.threads import one_blas_thread
from branchwork.agents.protocol import NO_CONTEXT, Context, Document, Observation
from branchwork.agents.sampling import DRAWS, Sobol
from branchwork.agents.scaling import Array, bounded, with_log_tail
from branchwork.config.campaign import Count, Goal
from branchwork.config.constraints import Constraint
from branchwork.config.space import Choice, Params, Space, active
from branchwork.runtime.seeds import derive_seed

NUDGE = 0.15
"""The standard deviation of a change to a parameter, as a share of its range."""
BEST, NEWEST = 40, 60
"""The model knows this many of the newest observations, and this many of the best before them."""
REFIT_EVERY = 32
"""Beyond `BEST + NEWEST` observations, the hyperparameters are fitted again only after this many more."""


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
        self._root_count = 0
        self._fit_to: list[Observation] = []
        """The roots as they stood when the last fit was due. Until then, each proposal has its own fit."""
        self._fit: Hyperparameters | None = None
        self._encoded: dict[int, tuple[Observation, Array]] = {}
        """Positions by the `id` of their observation, which is held so that its `id` is not used again."""
        self._earlier: list[Earlier] = []
        self._gp = None
        if constraints or objectives:
            self._gp = GP(space, seed=seed, goal=goal, constraints=constraints, objectives=objectives)

    def restrict(self, allowed: Allowed) -> None:
        super().restrict(allowed)
        if self._gp:
            self._gp.restrict(allowed)

    def learn_from(self, earlier: Sequence[Earlier]) -> None:
        """Let the results of `earlier` campaigns guide the proposals. Call it before the first `ask`."""
        self._earlier = list(earlier)

    def tell(self, x: Params, y: float | None, context: Context = NO_CONTEXT) -> Document:
        """Take one observation, as `Sampler.tell` does. A later child names its parent by `context.id`."""
        if self._gp and context.parent is None:
            self._gp.tell(x, y, context)
        return super().tell(x, y, context)

    def _learn(self, observation: Observation) -> None:
        if observation.context.id is not None:
            self._params[observation.context.id] = observation.x
        if observation.context.parent is not None:
            return
        self._roots.add(observation)
        self._root_count += 1
        # When a fit is due depends on the observations alone, and never on when the agent was asked.
        beyond = self._root_count - BEST - NEWEST
        if beyond >= 0 and beyond % REFIT_EVERY == 0:
            self._fit_to, self._fit = self._roots.observations(), None

    def _propose(self, context: Context) -> tuple[Params, Document]:
        if context.parent and (inherited := self._params.get(context.parent.id)) is not None:
            return self._untried(islice(self._near(inherited, context), DRAWS), context), {"modelled": False}
        if self._gp:
            pending = tuple(each for each in self._pending if each.parent is None)
            documents, points = self._gp.ask(1, Context(fixed=context.fixed, pending=pending))
            return self._untried(points, context), {"modelled": documents[0]["acquisition"] is not None}
        told = self._roots.observations()
        is_early = context.inherits or self._number < self._warmup
        if is_early or not self._space or not _scores_differ(told):
            return super()._propose(context)[0], {"modelled": False}
        with one_blas_thread():
            return self._untried(self._most_promising(told, context), context), {"modelled": True}

    def _near(self, x: Params, context: Context) -> Iterator[Params]:
        """First `x`, moved into the space if it lies outside; then `x` with about half its values changed."""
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
        """Candidates, by falling expected improvement."""
        encoding, fit = self._encoding, self._scheduled_fit()
        known, targets = self._positions(told), _targets(told, self._goals.sign)
        features = encoding.features(known, [None])
        process = GaussianProcess(features, targets, fit or fit_by_rprop(features, targets))
        if self._pending:
            in_flight = encoding.positions([each.x for each in self._pending])
            process = process.believing(encoding.features(in_flight, [None]))

        def rate(positions: Array) -> Array:
            return _expected_improvement(process, encoding.features(positions, [None]))

        return self._ranked(rate, known, targets, context)

    def _ranked(self, rate: Rating, known: Array, merits: Array, context: Context) -> Iterator[Params]:
        """Candidates, by falling rating. The search starts anywhere, and near the best `known` positions."""
        generator = np.random.default_rng(derive_seed(self._seed, "search", self._number))
        search = CandidateSearch(self._encoding, context.fixed, self._allowed.where, generator)
        return search.ranked(rate, known, merits, self._encoding.positions(self._allowed_starts(context)))

    def _scheduled_fit(self) -> Hyperparameters | None:
        """The fit that was last due. None if none has been, or if its scores were all the same."""
        if self._fit is None and _scores_differ(self._fit_to):
            features = self._encoding.features(self._positions(self._fit_to), [None])
            self._fit = fit_by_rprop(features, _targets(self._fit_to, self._goals.sign))
        return self._fit

    def _positions(self, told: list[Observation]) -> Array:
        """Encodes only the observations that the last call did not have."""
        self._encoded = {
            id(o): self._encoded.get(id(o)) or (o, self._encoding.positions([o.x])[0]) for o in told
        }
        return np.array([position for _, position in self._encoded.values()])


def _expected_improvement(process: GaussianProcess, features: Array) -> Array:
    """The expected gain over the best mean at a known point."""
    mean, deviation = process.predict(features)
    return deviation * expected_excess((mean - process.fitted.max()) / deviation)


def _scores_differ(told: list[Observation]) -> bool:
    return len({o.y for o in told} - {None}) > 1


def _targets(told: list[Observation], sign: float) -> Array:
    """The scores, scaled for the model. A failure counts as the worst score.

    The worst becomes 0, which is what the model expects far from all points. That keeps it off the edges.
    """
    scored = np.array([o.y is not None for o in told])
    values = with_log_tail(bounded([o.gain(sign) for o in told])[scored])
    targets = np.full(len(told), values.min())
    targets[scored] = values
    return np.asarray(targets - values.min())
