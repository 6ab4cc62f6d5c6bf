"""One Gaussian process on BoTorch, with arrays in and out."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Self

import numpy as np
import torch
from botorch.acquisition.analytic import LogExpectedImprovement
from botorch.acquisition.multi_objective.analytic import ExpectedHypervolumeImprovement
from botorch.models import ModelListGP, SingleTaskGP
from botorch.optim.fit import fit_gpytorch_mll_scipy
from botorch.settings import validate_input_scaling
from botorch.utils.multi_objective.box_decompositions.non_dominated import FastNondominatedPartitioning
from botorch.utils.multi_objective.pareto import is_non_dominated
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import MaternKernel, ScaleKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import LogNormalPrior

from branchwork.agents.scaling import Array
from branchwork.runtime.tensors import one_thread

FIT_STEPS = 15
MOST_ON_FRONT = {2: 200, 3: 50, 4: 20}
"""Points of the Pareto front that a hypervolume is measured on, whose cost grows fast with the objectives."""
REFERENCE_MARGIN = 0.3
"""In standard deviations of each objective."""


class Process:
    """A Matérn 5/2 kernel with a lengthscale for each column, over targets of about unit variance."""

    def __init__(self, features: Array, targets: Array) -> None:
        """The noise starts well above its prior's mode, where a fit would stay even on noisy scores."""
        self.features, self._targets = features, targets
        columns = features.shape[1]
        length = 0.3 * math.sqrt(columns)
        kernel = MaternKernel(
            ard_num_dims=columns,
            lengthscale_prior=_about(length, 1.0),
            lengthscale_constraint=_above(0.02, length),
        )
        with validate_input_scaling(False):
            self._model = SingleTaskGP(
                torch.from_numpy(features),
                torch.from_numpy(targets)[:, None],
                likelihood=GaussianLikelihood(
                    noise_prior=_about(1e-3, 3.0), noise_constraint=_above(1e-6, 0.1)
                ),
                covar_module=ScaleKernel(
                    kernel, outputscale_prior=_about(1.0, 1.5), outputscale_constraint=_above(1e-3, 1.0)
                ),
                outcome_transform=None,
            ).eval()

    @one_thread()
    def fit(self) -> Self:
        """The most probable hyperparameters, from one fixed start, so the same data give the same model.

        If the search reaches values at which the linear algebra fails, the start is kept.
        """
        start = deepcopy(self._model.state_dict())
        likelihood = ExactMarginalLogLikelihood(self._model.likelihood, self._model).train()
        try:
            fit_gpytorch_mll_scipy(likelihood, options={"maxiter": FIT_STEPS, "ftol": 1e-3})
        except (RuntimeError, ValueError):
            self._model.load_state_dict(start)
        likelihood.eval()
        return self

    def believing(self, features: Array) -> "Process":
        """As if these points had scored as expected ("kriging believer"), so none is explored again."""
        expected = self.predict(features)[0]
        believer = Process(np.vstack([self.features, features]), np.hstack([self._targets, expected]))
        believer._model.load_state_dict(self._model.state_dict())
        return believer

    @property
    def lengthscales(self) -> Array:
        return np.asarray(self._model.covar_module.base_kernel.lengthscale.numpy(force=True)[0])

    @property
    def noise(self) -> float:
        return math.sqrt(self._model.likelihood.noise.item())

    @one_thread()
    @torch.no_grad()
    def predict(self, features: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation."""
        posterior = self._model.posterior(torch.from_numpy(features)[:, None])
        return posterior.mean.numpy().ravel(), posterior.variance.clamp_min(1e-12).sqrt().numpy().ravel()


def log_expected_improvement(
    processes: Sequence[Process], to_beat: Array, worst: Array
) -> Callable[[Array], Array]:
    """The function from features to the log of their expected improvement.

    Args:
        processes: One for each objective.
        to_beat: A row of objectives for each feasible point so far. With none, every point is as good.
        worst: The worst value of each objective, from just below which a hypervolume is measured.
    """
    if not len(to_beat):
        return lambda features: np.zeros(len(features))
    models, front = [process._model for process in processes], torch.from_numpy(to_beat)
    if len(models) == 1:  # Ament et al. 2023, "Unexpected improvements to expected improvement"
        acquisition = LogExpectedImprovement(models[0], front.max())
    else:
        front = front[is_non_dominated(front)]
        most = MOST_ON_FRONT.get(len(models), 12)
        front = front[front[:, 0].argsort()[torch.linspace(0, len(front) - 1, most).round().long().unique()]]
        reference = torch.from_numpy(worst - REFERENCE_MARGIN)
        cells = FastNondominatedPartitioning(reference, front)
        acquisition = ExpectedHypervolumeImprovement(ModelListGP(*models), reference.tolist(), cells)

    @one_thread()
    @torch.no_grad()
    def improvement(features: Array) -> Array:
        values = acquisition(torch.from_numpy(features)[:, None])
        return np.asarray((values if len(models) == 1 else values.clamp_min(1e-300).log()).numpy())

    return improvement


def _about(mode: float, spread: float) -> LogNormalPrior:
    return LogNormalPrior(math.log(mode) + spread**2, spread)


def _above(floor: float, start: float) -> GreaterThan:
    """Searched on a log scale."""
    return GreaterThan(floor, transform=torch.exp, inv_transform=torch.log, initial_value=start)
