"""The two kinds of training step: imitating demonstrations, and learning from groups of rollouts."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from branchwork.data import BatchPlanner
from branchwork.grpo.credit import advantages
from branchwork.grpo.metrics import Metrics, RolloutGroup, Scored, describe
from branchwork.grpo.muon import Muon
from branchwork.grpo.policy import Policy
from branchwork.grpo.recipe import Recipe
from branchwork.grpo.rewards import RewardFunctions
from branchwork.grpo.rollouts import Start, TokenRollout, demonstrate, roll_out
from branchwork.grpo.tasks import Task
from branchwork.grpo.update import Update, micro_batches
from branchwork.runtime.seeds import derive_seed

Sampler = Callable[[Sequence[Start], int], list[TokenRollout]]
"""Plays rollouts with the policy's present weights, whose version it is told."""

_HARD = 0.5  # a task is revisited if fewer than this share of its rollouts got the group's best reward


class Trainer:
    """Every random draw derives from the planners' batches, so their positions are the random state."""

    def __init__(self, policy: Policy, recipe: Recipe, tasks: Sequence[Task], seed: int) -> None:
        self.policy, self.recipe, self._tasks = policy, recipe, tasks
        self._functions = RewardFunctions(recipe, tasks)
        self.planners = {
            phase: BatchPlanner(range(len(tasks)), batch_size=size, seed=derive_seed(seed, phase))
            for phase, size in (("warm", recipe.warm_batch), ("grpo", recipe.groups))
        }
        self.optimizer = _optimizer(policy, recipe)
        self.reference: dict[str, Tensor] = {}
        self.warm_start: dict[str, Tensor] = {}
        self.version = 0
        self._to_revisit: list[int] = []
        limit = policy.context_limit(recipe.max_context)
        self._demonstrate = lru_cache(2**14)(
            lambda index: demonstrate(policy.chat, recipe, tasks[index], limit)
        )

    def imitate(self, lr: float) -> Metrics:
        """One supervised step on demonstrated episodes."""
        episodes = [self._demonstrate(index) for index in next(self.planners["warm"]).payload]
        tokens = sum(len(span.log_probs or ()) for spans in episodes for span in spans)
        total = 0.0
        for batch in micro_batches(episodes, self.recipe.micro_batch):
            loss = -self.policy.log_probs([episodes[index] for index in batch]).sum() / tokens
            loss.backward()
            total += loss.item()
        return _finite({"loss": total, **self._descend(lr)})

    def start_reinforcing(self, *, keep_warm_start: bool = False) -> None:
        """Forget the warm start's gradient statistics, and freeze the reference for the KL penalty."""
        self.optimizer.state.clear()
        weights = self.policy.weights().items()
        if self.recipe.kl:
            self.reference = {name: weight.detach().clone() for name, weight in weights}
        if keep_warm_start:
            self.warm_start = {name: weight.detach().to("cpu", copy=True) for name, weight in weights}

    def reinforce(
        self, lr: float, sampler: Sampler | None = None, step: int = 0
    ) -> tuple[Metrics, list[RolloutGroup]]:
        """One GRPO step. Returns every group that it played, filtered or not."""
        played: list[RolloutGroup] = []
        logged: Metrics = {}
        for _ in range(1 + self.recipe.refills):
            played += self._play_groups(sampler, step, logged)
            if len(kept := [group for group in played if group.informative]) >= self.recipe.groups:
                break
        return _finite(logged | describe(played) | self._learn(kept[: self.recipe.groups], lr)), played

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """All that later steps depend on: tensors named `kind/parameter`, and the rest as JSON."""
        tensors = {f"reference/{name}": weight for name, weight in self.reference.items()}
        tensors |= {f"warm/{name}": weight for name, weight in self.warm_start.items()}
        for name, weight in self.policy.weights().items():
            parts = {"weight": weight, **self.optimizer.state.get(weight, {})}
            tensors |= {f"{kind}/{name}": tensor for kind, tensor in parts.items()}
        planners = {phase: planner.state_dict() for phase, planner in self.planners.items()}
        return tensors, {"version": self.version, "planners": planners, "revisit": self._to_revisit}

    def restore(self, tensors: dict[str, Tensor], position: dict[str, Any]) -> None:
        """Go back to a `state`."""
        kinds: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            kind, _, name = key.partition("/")
            kinds[kind][name] = tensor.to("cpu" if kind == "warm" else self.policy.device, copy=True)
        self.policy.set_weights(kinds.pop("weight"))
        self.reference, self.warm_start = kinds.pop("reference", {}), kinds.pop("warm", {})
        for name, weight in self.policy.weights().items():
            self.optimizer.state[weight] = {
                kind: saved[name] for kind, saved in kinds.items() if name in saved
            }
        self.version, self._to_revisit = position["version"], position.get("revisit", [])
        for phase, planner in self.planners.items():
            planner.load_state_dict(position["planners"][phase])

    def _play_groups(self, sampler: Sampler | None, step: int, logged: Metrics) -> list[RolloutGroup]:
        recipe, batch, size = self.recipe, next(self.planners["grpo"]), self.recipe.group_size
        count = int(recipe.revisit * recipe.groups)
        again, self._to_revisit = self._to_revisit[:count], self._to_revisit[count:]
        indices = [*again, *batch.payload[len(again) :]]
        starts = [
            Start(self._tasks[index], derive_seed(batch.seed, place, member))
            for place, index in enumerate(indices)
            for member in range(size)
        ]
        rollouts = sampler(starts, self.version) if sampler else roll_out(self.policy, starts, recipe)
        played = [rollout.played(start.task) for start, rollout in zip(starts, rollouts, strict=True)]
        logged |= self._functions.score(played, step)
        groups = []
        for place, index in enumerate(indices):
            members = rollouts[place * size : (place + 1) * size]
            sound = [rollout for rollout in members if rollout.episode.total is not None]
            credit = advantages([rollout.episode for rollout in sound], recipe)
            groups.append(RolloutGroup(self._tasks[index], members, list(map(Scored, sound, credit))))
            totals = [rollout.episode.total or 0.0 for rollout in sound]
            if count and totals and totals.count(max(totals)) < _HARD * len(totals):
                self._to_revisit.append(index)
        return groups

    def _learn(self, groups: list[RolloutGroup], lr: float) -> Metrics:
        """Share the groups out among the step's updates, and go through those `passes` times."""
        count = min(self.recipe.updates, len(groups))
        shares = [[one for group in groups[first::count] for one in group.scored] for first in range(count)]
        updates = [
            Update(self.policy, self.recipe, share, self.reference, first=share is shares[0])
            for share in shares
        ]
        rows = [
            update.accumulate() | self._descend(lr) for _ in range(self.recipe.passes) for update in updates
        ]
        taken = [row for row in rows if "skipped_updates" not in row]
        metrics = {name: fmean(row[name] for row in taken) for name in (taken[0] if taken else ())}
        return metrics | ({"skipped_updates": len(rows) - len(taken)} if len(taken) < len(rows) else {})

    def _descend(self, lr: float) -> Metrics:
        """A gradient that is not finite is dropped, so that it never reaches the weights."""
        (group,) = self.optimizer.param_groups
        group["lr"] = lr
        norm = torch.nn.utils.clip_grad_norm_(group["params"], 1.0, foreach=True).item()
        if math.isfinite(norm):
            self.optimizer.step()
            self.version += 1
        self.optimizer.zero_grad()
        return {"lr": lr, "gradient_norm": norm} if math.isfinite(norm) else {"skipped_updates": 1}


def _optimizer(policy: Policy, recipe: Recipe) -> torch.optim.Optimizer:
    weights = list(policy.weights().values())
    settings: dict[str, Any] = {"betas": (0.9, 0.99), "weight_decay": 0, "fused": True}
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(weights, **settings)
    ends = {
        id(layer.weight)
        for layer in (policy.model.get_input_embeddings(), policy.model.get_output_embeddings())
    }
    return Muon(weights, [one for one in weights if one.ndim == 2 and id(one) not in ends], **settings)


def _finite(metrics: Metrics) -> Metrics:
    """JSON has no other numbers."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
