"""The `auto` agent, which a campaign has unless it names another."""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Protocol

import numpy as np

from branchwork.agents.allowed import Allowed
from branchwork.agents.arguments import checked_arguments
from branchwork.agents.candidates import CandidateSearch, Rating
from branchwork.agents.earlier import Earlier
from branchwork.agents.goals import Shortlist
from branchwork.agents.gp.agent import GP
from branchwork.agents.gp.encoding import Encoding
from branchwork.agents.gp.process import Hyperparameters
from branchwork.agents.gp.scores import ScoreModel
from branchwork.agents.gp.threads import one_blas_thread
from branchwork.agents.protocol import NO_CONTEXT, Context, Document, Observation
from branchwork.agents.sampling import DRAWS, Sobol
from branchwork.agents.scaling import Array, above_worst
from branchwork.agents.transfer import EarlierModels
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
OPENING = 5
"""With earlier campaigns that the scores agree with, the model takes over after this many roots."""


class PartialResults(Protocol):
    """A model that also knows the curves of experiments which were stopped early."""

    @property
    def positions(self) -> Array:
        """Of the experiments that it knows."""

    @property
    def merits(self) -> Array:
        """What it expects of each. Higher is better."""

    def rate(self, positions: Array) -> Array:
        """The expected improvement of a new experiment at each position."""


class Auto(Sobol):
    """A parent's first child keeps its params, and each further child changes some of them a little.

    Roots are Sobol points. Where nothing inherits, those after the warm-up have the greatest expected
    improvement under a Gaussian process. With constraints or objectives, `gp` chooses the roots.
    Earlier campaigns, if it learns from any, supply most of the first roots and are part of that process.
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
        self._earlier: EarlierModels | None = None
        self._partial: PartialResults | None = None
        self._gp = None
        if constraints or objectives:
            self._gp = GP(space, seed=seed, goal=goal, constraints=constraints, objectives=objectives)

    def restrict(self, allowed: Allowed) -> None:
        super().restrict(allowed)
        if self._gp:
            self._gp.restrict(allowed)

    def learn_from(self, earlier: Sequence[Earlier]) -> None:
        """Let the results of `earlier` campaigns guide the proposals. Call it before the first `ask`."""
        with one_blas_thread():
            self._earlier, self._fit = EarlierModels(self._encoding, earlier), None

    def follow(self, model: PartialResults | None) -> None:
        """Choose the next roots by `model` in place of its own, until this is called again."""
        self._partial = model

    def report(self) -> Document:
        """Adds two numbers for each earlier campaign.

        Its `agreement` is the correlation of its predictions with the scores here. Its `weight` is the factor
        on its predictions in the model, which falls if it proves wrong, and as nearby scores take its place.
        """
        if (earlier := self._earlier) is None:
            return super().report()
        told, coefficients, agreements = self._roots.observations(), None, {}
        if earlier and _scores_differ(told):
            with one_blas_thread():
                coefficients = self._model(told, self._scheduled_fit()).coefficients
                agreements = earlier.agreements(self._positions(told), _targets(told, self._goals.sign))
        weights = earlier.weights(coefficients)
        return {**super().report(), "weight": weights, "agreement": dict.fromkeys(weights) | agreements}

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
        told = self._roots.observations()
        if self._earlier:
            with one_blas_thread():
                if (opening := self._opening(self._earlier, told, context)) is not None:
                    return opening
        if self._gp:
            pending = tuple(each for each in self._pending if each.parent is None)
            documents, points = self._gp.ask(1, Context(fixed=context.fixed, pending=pending))
            return self._untried(points, context), {"modelled": documents[0]["acquisition"] is not None}
        is_early = context.inherits or (self._number < self._warmup and not self._earlier)
        if is_early or not self._space or not _scores_differ(told):
            return super()._propose(context)[0], {"modelled": False}
        with one_blas_thread():
            return self._untried(self._most_promising(told, context), context), {"modelled": True}

    def _opening(
        self, earlier: EarlierModels, told: list[Observation], context: Context
    ) -> tuple[Params, Document] | None:
        """The next root while no model of this campaign's own scores chooses them, and None after that.

        Two in three are the best points of the earlier campaigns. The third is a Sobol point, which shows
        whether those are good here. If they are not, the usual warm-up is completed, and every other point
        of it is where the earlier campaigns expect the worst.
        """
        in_flight = [each.x for each in self._pending if each.parent is None]
        number, can_model = self._root_count + len(in_flight), _scores_differ(told)
        is_due = can_model and not context.inherits
        if is_due and number >= max(OPENING, self._warmup):
            return None
        known = self._positions(told)
        is_misled = (
            can_model and len(told) > 2 and earlier.disagree_with(known, _targets(told, self._goals.sign))
        )
        if is_due and number >= (self._warmup if is_misled else OPENING):
            return None
        sobol = super()._propose(context)[0]
        if is_misled and is_due and number % 2:

            def rate(positions: Array) -> Array:
                return np.asarray(-earlier.predictions(positions).sum(axis=0))

            preferred = self._ranked(rate, known, rate(known), context)
        elif is_misled or number % 3 == 2:
            return sobol, {"modelled": False}
        else:
            generator = np.random.default_rng(derive_seed(self._seed, "portfolio", self._number))
            tried = np.concatenate([known, self._encoding.positions(in_flight)])
            preferred = earlier.portfolio(tried, context.fixed, generator)
        x = self._untried(chain(preferred, [sobol]), context)
        return x, {"modelled": x is not sobol}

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
        if partial := self._partial:
            return self._ranked(partial.rate, partial.positions, partial.merits, context)
        model = self._model(told, self._scheduled_fit())
        if self._pending:
            model.believe(self._encoding.positions([each.x for each in self._pending]))
        known, targets = self._positions(told), _targets(told, self._goals.sign)
        return self._ranked(model.expected_improvement, known, targets, context)

    def _model(self, told: list[Observation], fit: Hyperparameters | None) -> ScoreModel:
        targets = _targets(told, self._goals.sign)
        return ScoreModel(self._encoding, self._earlier, self._positions(told), targets, fit)

    def _ranked(self, rate: Rating, known: Array, merits: Array, context: Context) -> Iterator[Params]:
        """Candidates, by falling rating. The search starts anywhere, and near the best `known` positions."""
        generator = np.random.default_rng(derive_seed(self._seed, "search", self._number))
        search = CandidateSearch(self._encoding, context.fixed, self._allowed.where, generator)
        return search.ranked(rate, known, merits, self._encoding.positions(self._allowed_starts(context)))

    def _scheduled_fit(self) -> Hyperparameters | None:
        """The fit that was last due. None if none has been, or if its scores were all the same."""
        if self._fit is None and _scores_differ(self._fit_to):
            self._fit = self._model(self._fit_to, None).fit
        return self._fit

    def _positions(self, told: list[Observation]) -> Array:
        """Encodes only the observations that the last call did not have."""
        self._encoded = {
            id(o): self._encoded.get(id(o)) or (o, self._encoding.positions([o.x])[0]) for o in told
        }
        rows = [position for _, position in self._encoded.values()]
        return np.array(rows).reshape(len(rows), len(self._space))


def _scores_differ(told: list[Observation]) -> bool:
    return len({o.y for o in told} - {None}) > 1


def _targets(told: list[Observation], sign: float) -> Array:
    """The scores, scaled for the model."""
    return above_worst(np.array([o.gain(sign) for o in told]))
