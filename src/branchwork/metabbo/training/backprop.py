"""Backpropagation from the values of the next generation, through the optimizer's operators, to the policy.

The optimizer's `steer` and `ask` must be differentiable in the actions. The problem need not be: its
gradient is taken by central differences, over a distance that follows the generation's spread. Those
evaluations are made in training only, and are not counted against the budget.
"""

import copy

import torch
from torch import Tensor

from branchwork.errors import UserError
from branchwork.metabbo.env import OptimizerEnv
from branchwork.metabbo.problems.batch import ProblemBatch
from branchwork.metabbo.runs import Runs
from branchwork.metabbo.training.learner import AdamLearner
from branchwork.runtime.seeds import derive_seed

_ELITE_SHARE = 0.2
_DIFFERENCE = 0.3  # of the generation's standard deviation in each variable


class Backprop(AdamLearner):
    def episode(self, env: OptimizerEnv, seed: int) -> tuple[Tensor, Tensor]:
        """Play one episode, and learn after each `steps` actions. Returns the returns and final errors."""
        observations, info = env.reset(seed=seed)
        generator = torch.Generator(observations.device).manual_seed(derive_seed(seed, "actions"))
        memory, returns = observations.new_zeros(env.num_envs, 0), observations.new_zeros(env.num_envs)
        lowest, done, step = memory.double(), False, 0
        while not done:
            learns = step % (self.config.steps or 1) == 0
            with torch.set_grad_enabled(learns):
                decision = self.policy(observations, memory)
                actions = decision.actions.sample(generator)
            if learns:
                loss, lowest = self._loss(env.runs, actions, lowest)
                self.descend(loss)
            observations, rewards, terminated, _, info = env.step(actions.detach())
            memory, returns = decision.memory.detach(), returns + rewards
            done, step = bool(terminated.all()), step + 1
        return returns, info["error"]

    def _loss(self, runs: Runs, actions: Tensor, lowest: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and `lowest` brought up to date: each run's lowest values so far, a generation's worth.

        The loss has the gradient of the best trials' mean value, in standard deviations of `lowest`. From it
        `entropy` times the trials' log spread is subtracted, since one generation's gain alone is best served
        by a population that collapses.
        """
        state = copy.deepcopy(runs.state)  # its generator too, so these are the trials that will be played
        runs.optimizer.steer(state, actions)  # type: ignore[attr-defined]
        trials = runs.optimizer.ask(state)
        if not trials.requires_grad or runs.arena.objectives > 1:
            raise UserError(
                "the learner backprop needs one objective, and points differentiable in the actions"
            )
        spread, size = (trials.var(1, correction=0, keepdim=True) + 1e-24).sqrt(), trials.shape[1]
        with torch.no_grad():
            values = runs.problems(trials)
            lowest = torch.cat([lowest, values], 1).topk(size, largest=False).values
            rows = values.topk(max(1, round(_ELITE_SHARE * size)), largest=False).indices[..., None]
            slopes = _slopes(runs.problems, trials.take_along_dim(rows, 1), _DIFFERENCE * spread)
            unit = lowest.std(1, correction=0) + 1e-12 * lowest[:, 0].abs()
            slopes = (slopes / unit[:, None, None]).nan_to_num_(0, 0, 0).clamp_(-10 / spread, 10 / spread)
        gain = (slopes * trials.take_along_dim(rows, 1)).sum(2).mean()
        return gain - self.config.entropy * spread.log().mean(), lowest


def _slopes(problems: ProblemBatch, points: Tensor, steps: Tensor) -> Tensor:
    """The gradient at `points` `(runs, n, dim)`, with differences of `steps` `(runs, 1, dim)`."""
    offsets = torch.diag_embed(steps)
    up, down = (problems((points[:, :, None] + sign * offsets).flatten(1, 2)) for sign in (1, -1))
    return (up - down).view_as(points) / (2 * steps)
