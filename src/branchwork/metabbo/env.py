"""A batch of optimization runs as one Gymnasium vector environment, on tensors."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, get_args

import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from branchwork.errors import UserError, suggestion
from branchwork.metabbo.learned.protocol import Learnable
from branchwork.metabbo.measures.choice import measure_for
from branchwork.metabbo.measures.protocol import MeasureFactory
from branchwork.metabbo.problems.batch import WORST, ProblemBatch, tasks_of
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

    Where a suite has its own `measure`, that measure's error takes the place of the best error, and
    `population` is the same as `targets`. Each task of a multitask problem is an environment of its own.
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
        measure: MeasureFactory = measure_for,
    ) -> None:
        learnable: Learnable[Any] = (
            optimizer_class(check_learned(optimizer))() if isinstance(optimizer, str) else optimizer
        )
        if reward not in get_args(Reward):
            raise UserError(f"unknown reward {reward!r}; {suggestion(reward, get_args(Reward))}")
        if hold < 1:
            raise UserError(f"hold should be at least 1, not {hold}")
        problems = [task for problem in problems for task in tasks_of(problem)]
        self._new_measure = partial(measure, problems, device)
        self._measure = self._new_measure() if problems else None
        if self._measure is None and any(problem.optimum is None for problem in problems):
            raise UserError("rewards need each problem's optimum; a lower bound will do")
        with ExitStack() as stack:
            combine = stack.enter_context(combiner(mode, workers))
            self._problems = ProblemBatch(problems, torch.device(device), combine)
            self._workers = stack.pop_all()
        self._optimizer, self._budget, self._reward = learnable, budget, reward
        self._rounds = hold * learnable.period(self._problems.dim)
        self._optima = torch.tensor(
            [problem.optimum or 0 for problem in problems], dtype=torch.float64, device=device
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
            self._runs, self._measure = runs, self._new_measure()
            self._best = torch.full_like(self._optima, math.inf)
            self._advance(runs, 1)
        if runs.done:
            raise UserError(f"a budget of {self._budget} ends with the first generation: nothing to steer")
        self._first_best = self._best
        return self._optimizer.observe(runs.state), self._info(runs)

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        runs, never = self._runs, torch.zeros_like(self._optima, dtype=torch.bool)
        if runs is None or runs.done:
            observations, info = self.reset()
            return observations, never.float(), never, never, info
        before = self._height()
        with torch.inference_mode():
            self._optimizer.steer(runs.state, torch.as_tensor(actions, device=never.device))
            self._advance(runs, self._rounds)
        rewards = ((before - self._height()) / 10).float()
        return self._optimizer.observe(runs.state), rewards, never | runs.done, never, self._info(runs)

    def close_extras(self, **kwargs: Any) -> None:
        self._workers.close()

    @property
    def runs(self) -> Runs:
        """The episode under way, for a learner that needs more than observations and rewards."""
        if self._runs is None:
            raise UserError("call reset() first")
        return self._runs

    def scores(self) -> Tensor:
        """Each environment's score so far: the share of targets reached, or its own measure's."""
        if self._measure:
            return self._optima.new_tensor(self._measure.scores())
        return (self._best[:, None] <= self._best.new_tensor(TARGETS)).double().mean(1)

    def _advance(self, runs: Runs, rounds: int) -> None:
        made = [runs.advance() for _ in range(rounds) if not runs.done]
        values = torch.cat([values for _, values in made], 1)
        if self._measure:
            self._measure.add(self._problems.place(torch.cat([points for points, _ in made], 1)), values)
            self._best = self._optima.new_tensor(self._measure.errors()).clamp_(TARGETS[-1], WORST)
        else:
            errors = (values - self._optima[:, None]).clamp_(min=TARGETS[-1])
            self._latest = errors[:, -made[-1][1].shape[1] :]
            self._best = torch.minimum(self._best, errors.amin(1))

    def _height(self) -> Tensor:
        """A reward is a tenth of this measure's fall."""
        if self._measure and self._reward != "fall":
            return self._optima.new_tensor(self._measure.log_errors())
        match self._reward:
            case "targets":
                return self._best.log10()
            case "population":
                return self._latest.log10().mean(1)
            case "fall":
                return 1000 * self._best / self._first_best

    def _info(self, runs: Runs) -> dict[str, Any]:
        info = {"error": self._best, "evaluations": torch.full_like(self._best, runs.evaluations).long()}
        if hasattr(self._optimizer, "rewards"):
            info["agent_rewards"] = self._optimizer.rewards(runs.state)
        return info
