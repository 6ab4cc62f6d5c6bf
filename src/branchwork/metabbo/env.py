"""A batch of optimization runs as one Gymnasium vector environment, on tensors."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Literal

import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from branchwork.errors import UserError
from branchwork.metabbo.learned.protocol import Learnable
from branchwork.metabbo.problems.batch import ProblemBatch
from branchwork.metabbo.problems.protocol import Problem
from branchwork.metabbo.problems.spread import VectorMode, combiner
from branchwork.metabbo.registry import check_learned, optimizer_class
from branchwork.metabbo.runs import Runs
from branchwork.metabbo.targets import TARGETS


class OptimizerEnv(VectorEnv[Tensor, Tensor, Tensor]):
    """One environment for each problem. All episodes end together, when the budget is spent.

    The `targets` reward is the fall of the error on a log scale, where 1 is all of COCO's targets; `fall`
    is the error's fall over the first generation's, × 100. An action lasts for `hold` periods.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        optimizer: str | Learnable[Any],
        problems: Sequence[Problem],
        budget: int,
        *,
        reward: Literal["targets", "fall"] = "targets",
        hold: int = 1,
        mode: VectorMode = "tensor",
        workers: int | None = None,
        device: str = "cpu",
    ) -> None:
        learnable: Learnable[Any] = (
            optimizer_class(check_learned(optimizer))() if isinstance(optimizer, str) else optimizer
        )
        if any(problem.optimum is None for problem in problems):
            raise UserError("rewards need each problem's optimum; a lower bound will do")
        with ExitStack() as stack:
            combine = stack.enter_context(combiner(mode, workers))
            self._problems = ProblemBatch(problems, torch.device(device), combine)
            self._workers = stack.pop_all()
        self._optimizer, self._budget, self._reward = learnable, budget, reward
        self._rounds = hold * learnable.period(self._problems.dim)
        self._optima = torch.tensor(
            [problem.optimum for problem in problems], dtype=torch.float64, device=device
        )
        self._runs: Runs | None = None
        self.num_envs = len(problems)
        self.single_observation_space, self.single_action_space = learnable.spaces(self._problems.dim)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @torch.no_grad()
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        super().reset(seed=seed)
        self._runs = Runs(self._optimizer, self._problems, self._budget, int(self.np_random.integers(2**31)))
        self._first_error = self._error = self._advance(self._runs)
        if self._runs.done:
            raise UserError(
                f"a budget of {self._budget} ends with the first generation, and leaves nothing to steer"
            )
        return self._optimizer.observe(self._runs.state), self._info(self._runs)

    @torch.no_grad()
    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        runs, never = self._runs, torch.zeros_like(self._optima, dtype=torch.bool)
        if runs is None or runs.done:
            observations, info = self.reset()
            return observations, never.float(), never, never, info
        self._optimizer.steer(runs.state, torch.as_tensor(actions, device=self._optima.device))
        before = self._error
        for _ in range(self._rounds):
            if not runs.done:
                self._error = torch.minimum(self._error, self._advance(runs))
        if self._reward == "targets":
            rewards = (before.log10() - self._error.log10()) / 10
        else:
            rewards = 100 * (before - self._error) / self._first_error
        return (
            self._optimizer.observe(runs.state),
            rewards.float(),
            never | runs.done,
            never,
            self._info(runs),
        )

    def close_extras(self, **kwargs: Any) -> None:
        self._workers.close()

    def _advance(self, runs: Runs) -> Tensor:
        _, values = runs.advance()
        return (values.amin(1) - self._optima).clamp_(min=TARGETS[-1])

    def _info(self, runs: Runs) -> dict[str, Any]:
        return {"error": self._error, "evaluations": torch.full_like(self._error, runs.evaluations).long()}
