"""A batch of optimization runs as one Gymnasium vector environment, on tensors."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, get_args

import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from branchwork.errors import UserError, suggestion
from branchwork.metabbo.learned.protocol import Learnable
from branchwork.metabbo.problems.batch import ProblemBatch
from branchwork.metabbo.problems.protocol import Problem
from branchwork.metabbo.problems.spread import VectorMode, combiner
from branchwork.metabbo.registry import check_learned, optimizer_class
from branchwork.metabbo.runs import Runs
from branchwork.metabbo.targets import TARGETS
from branchwork.metabbo.training.config import Reward


class OptimizerEnv(VectorEnv[Tensor, Tensor, Tensor]):
    """One environment for each problem. All episodes end together, when the budget is spent.

    An action lasts for `hold` periods. The rewards are:

    - `targets`: the best error's fall on a log scale, where 1 spans all of COCO's targets;
    - `population`: the same for the mean over the latest generation: less noisy, but short-sighted;
    - `fall`: the best error's fall over the first generation's, × 100.
    """

    def __init__(
        self,
        optimizer: str | Learnable[Any],
        problems: Sequence[Problem],
        budget: int,
        *,
        reward: Reward = "targets",
        hold: int = 1,
        mode: VectorMode = "tensor",
        workers: int | None = None,
        device: str = "cpu",
    ) -> None:
        learnable: Learnable[Any] = (
            optimizer_class(check_learned(optimizer))() if isinstance(optimizer, str) else optimizer
        )
        if reward not in get_args(Reward):
            raise UserError(f"unknown reward {reward!r}; {suggestion(reward, get_args(Reward))}")
        if hold < 1:
            raise UserError(f"hold should be at least 1, not {hold}")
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
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs = len(problems)
        self.single_observation_space, self.single_action_space = learnable.spaces(self._problems.dim)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        super().reset(seed=seed)
        with torch.inference_mode():
            runs = Runs(self._optimizer, self._problems, self._budget, int(self.np_random.integers(2**31)))
            self._runs, self._latest = runs, self._advance(runs)
        if runs.done:
            raise UserError(f"a budget of {self._budget} ends with the first generation: nothing to steer")
        self._first_best = self._best = self._latest.amin(1)
        return self._optimizer.observe(runs.state), self._info(runs)

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        runs, never = self._runs, torch.zeros_like(self._optima, dtype=torch.bool)
        if runs is None or runs.done:
            observations, info = self.reset()
            return observations, never.float(), never, never, info
        before = self._height()
        with torch.inference_mode():
            self._optimizer.steer(runs.state, torch.as_tensor(actions, device=never.device))
            for _ in range(self._rounds):
                if not runs.done:
                    self._latest = self._advance(runs)
                    self._best = torch.minimum(self._best, self._latest.amin(1))
        rewards = ((before - self._height()) / 10).float()
        return self._optimizer.observe(runs.state), rewards, never | runs.done, never, self._info(runs)

    def close_extras(self, **kwargs: Any) -> None:
        self._workers.close()

    def _advance(self, runs: Runs) -> Tensor:
        """The errors of one more generation."""
        _, values = runs.advance()
        return (values - self._optima[:, None]).clamp_(min=TARGETS[-1])

    def _height(self) -> Tensor:
        """A reward is a tenth of this measure's fall."""
        match self._reward:
            case "targets":
                return self._best.log10()
            case "population":
                return self._latest.log10().mean(1)
            case "fall":
                return 1000 * self._best / self._first_best

    def _info(self, runs: Runs) -> dict[str, Any]:
        return {"error": self._best, "evaluations": torch.full_like(self._best, runs.evaluations).long()}
