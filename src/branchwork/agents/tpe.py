"""The `tpe` agent: Optuna's tree-structured Parzen estimator (Bergstra et al. 2011)."""

from typing import TYPE_CHECKING, Any

from pydantic import validate_call

from branchwork.agents.protocol import Context, Document
from branchwork.agents.sampling import Sobol
from branchwork.config.campaign import Count, Goal
from branchwork.config.space import Choice, Params, Range, Space
from branchwork.runtime.seeds import derive_seed

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution


class TPE(Sobol):
    """Sobol points until `warmup` have been proposed. A child is ranked by its gain, and a failure last."""

    @validate_call
    def __init__(self, space: Space, *, seed: int = 0, goal: Goal = "maximize", warmup: Count = 10) -> None:
        super().__init__(space, seed=seed, goal=goal)
        self._warmup = warmup

    def _propose(self, context: Context) -> tuple[Params, Document]:
        if self._number < self._warmup or self._best is None:
            return super()._propose(context)[0], {"modelled": False}
        return self._untried([self._sample(context)], context), {"modelled": True}

    def _sample(self, context: Context) -> Params:
        """From a new study each time, so that the point depends on the history alone."""
        import optuna  # slow to load

        free = {name: _distribution(axis) for name, axis in self._space.items() if name not in context.fixed}

        def trial(x: Params, **outcome: Any) -> optuna.trial.FrozenTrial:
            params = {name: _to_optuna(self._space[name], x[name]) for name in free}
            return optuna.create_trial(params=params, distributions=free, **outcome)

        sampler = optuna.samplers.TPESampler(
            seed=derive_seed(self._seed, "tpe", self._number), n_startup_trials=0
        )
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces every new study
        study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        alike = [
            o for o in self._told if (o.context.parent is None) == (context.parent is None)
        ] or self._told
        study.add_trials(trial(o.x, value=o.gain(self._sign)) for o in alike)
        study.add_trials(trial(p.x, state=optuna.trial.TrialState.RUNNING) for p in self._pending)
        drawn = study.ask(free).params
        point = {
            name: _from_optuna(self._space[name], value) for name, value in drawn.items()
        } | context.fixed
        return {name: point[name] for name in self._space}


def _distribution(axis: Range | Choice) -> "BaseDistribution":
    """Choices go by their index, since Optuna takes no lists or mappings."""
    from optuna import distributions

    if isinstance(axis, Choice):
        return distributions.CategoricalDistribution(range(axis.size))
    if axis.type == "int":
        return distributions.IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return distributions.FloatDistribution(axis.low, axis.high, log=axis.log)


def _to_optuna(axis: Range | Choice, value: Any) -> Any:
    return axis.index(value) if isinstance(axis, Choice) else value


def _from_optuna(axis: Range | Choice, value: Any) -> Any:
    return (
        axis.choices[value] if isinstance(axis, Choice) else axis.check(min(max(value, axis.low), axis.high))
    )
