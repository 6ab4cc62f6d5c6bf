"""One Gaussian process on BoTorch, with arrays in and out."""

import math
from typing import Self

import numpy as np
import torch
from botorch.acquisition.analytic import LogExpectedImprovement
from botorch.models import SingleTaskGP
from botorch.optim.fit import fit_gpytorch_mll_scipy
from botorch.settings import validate_input_scaling
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import MaternKernel, ScaleKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import LogNormalPrior

from branchwork.agents.gp.encoding import Array
from branchwork.runtime.tensors import one_thread

FIT_STEPS = 15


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
        """The most probable hyperparameters, from one fixed start, so the same data give the same model."""
        likelihood = ExactMarginalLogLikelihood(self._model.likelihood, self._model).train()
        fit_gpytorch_mll_scipy(likelihood, options={"maxiter": FIT_STEPS, "ftol": 1e-3})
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

    @one_thread()
    @torch.no_grad()
    def log_expected_improvement(self, features: Array, best: float) -> Array:
        """Ament et al. 2023, "Unexpected improvements to expected improvement"."""
        acquisition = LogExpectedImprovement(self._model, torch.tensor(best, dtype=torch.float64))
        return np.asarray(acquisition(torch.from_numpy(features)[:, None]).numpy())


def _about(mode: float, spread: float) -> LogNormalPrior:
    return LogNormalPrior(math.log(mode) + spread**2, spread)


def _above(floor: float, start: float) -> GreaterThan:
    """Searched on a log scale."""
    return GreaterThan(floor, transform=torch.exp, inv_transform=torch.log, initial_value=start)
