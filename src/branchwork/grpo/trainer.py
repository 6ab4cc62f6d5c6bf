"""The two kinds of training step: imitating the solver, and learning from groups of rollouts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from branchwork.data import BatchPlanner
from branchwork.grpo.chat import length
from branchwork.grpo.losses import group_advantages, objective, token_weights
from branchwork.grpo.policy import Policy
from branchwork.grpo.puzzles.items import Task
from branchwork.grpo.recipe import Recipe
from branchwork.grpo.rewards import Reward, reward
from branchwork.grpo.rollouts import Rollout, Start, demonstrate, roll_out
from branchwork.runtime.seeds import derive_seed

T = TypeVar("T")
Metrics = dict[str, float]
Sampler = Callable[[Sequence[Start], int], list[Rollout]]
"""Plays rollouts with the policy's present weights, whose version it is told."""


class Group(NamedTuple):
    """Rollouts on one puzzle."""

    task: Task
    rollouts: list[Rollout]
    rewards: list[Reward]

    @property
    def totals(self) -> list[float]:
        return [round(sum(parts), 6) for parts in self.rewards]

    @property
    def informative(self) -> bool:
        """Equal rewards give no advantages, and so teach nothing."""
        return len(set(self.totals)) > 1


class Trainer:
    """Every random draw derives from the planners' batches, so their positions are the random state."""

    def __init__(self, policy: Policy, recipe: Recipe, tasks: Sequence[Task], seed: int) -> None:
        self.policy, self.recipe = policy, recipe
        self.planners = {
            "warm": BatchPlanner(tasks, batch_size=recipe.warm_batch, seed=derive_seed(seed, "warm")),
            "grpo": BatchPlanner(tasks, batch_size=recipe.groups, seed=derive_seed(seed, "grpo")),
        }
        self.optimizer = torch.optim.AdamW(
            policy.weights().values(), betas=(0.9, 0.99), weight_decay=0, fused=True
        )
        self.reference: dict[str, Tensor] = {}
        self.version = 0
        limit = policy.context_limit(recipe.max_context)
        self._demonstrate = cache(partial(demonstrate, policy.chat, context_limit=limit))

    def imitate(self, lr: float) -> Metrics:
        """One supervised step on the solver's episodes."""
        episodes = [self._demonstrate(task.start) for task in next(self.planners["warm"]).payload]
        tokens = sum(len(span.log_probs or ()) for spans in episodes for span in spans)
        total = 0.0
        for batch in self._micro_batches(episodes, length):
            loss = -self.policy.log_probs(batch).sum() / tokens
            loss.backward()
            total += loss.item()
        return {"loss": total, **self._descend(lr)}

    def start_reinforcing(self) -> None:
        """Forget the warm start's gradient statistics, and freeze the reference for the KL penalty."""
        self.optimizer.state.clear()
        if self.recipe.kl:
            self.reference = {name: weight.detach().clone() for name, weight in self.policy.weights().items()}

    def reinforce(self, lr: float, sampler: Sampler | None = None) -> tuple[Metrics, list[Group]]:
        """One GRPO step. Returns every group that it played, filtered or not."""
        played: list[Group] = []
        for _ in range(1 + self.recipe.refills):
            played += self._play_groups(sampler)
            if len(kept := [group for group in played if group.informative]) >= self.recipe.groups:
                break
        metrics = _describe(played)
        for _ in range(self.recipe.passes if kept else 0):
            metrics |= self._accumulate(kept[: self.recipe.groups]) | self._descend(lr)
        return metrics, played

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """All that later steps depend on: tensors named `kind/parameter`, and the rest as JSON."""
        tensors = {f"reference/{name}": weight for name, weight in self.reference.items()}
        for name, weight in self.policy.weights().items():
            parts = {"weight": weight, **self.optimizer.state.get(weight, {})}
            tensors |= {f"{kind}/{name}": tensor for kind, tensor in parts.items()}
        planners = {phase: planner.state_dict() for phase, planner in self.planners.items()}
        return tensors, {"version": self.version, "planners": planners}

    def restore(self, tensors: dict[str, Tensor], position: dict[str, Any]) -> None:
        """Go back to a `state`."""
        kinds: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            kind, _, name = key.partition("/")
            kinds[kind][name] = tensor.to(self.policy.device, copy=True)
        self.policy.set_weights(kinds.pop("weight"))
        self.reference = kinds.pop("reference", {})
        for name, weight in self.policy.weights().items():
            self.optimizer.state[weight] = {
                kind: saved[name] for kind, saved in kinds.items() if name in saved
            }
        self.version = position["version"]
        for phase, planner in self.planners.items():
            planner.load_state_dict(position["planners"][phase])

    def _play_groups(self, sampler: Sampler | None) -> list[Group]:
        batch, size = next(self.planners["grpo"]), self.recipe.group_size
        starts = [
            Start(task.start, derive_seed(batch.seed, place, member))
            for place, task in enumerate(batch.payload)
            for member in range(size)
        ]
        rollouts = sampler(starts, self.version) if sampler else roll_out(self.policy, starts, self.recipe)
        rewards = [reward(rollout.episode, self.recipe.reward) for rollout in rollouts]
        return [
            Group(task, rollouts[first : first + size], rewards[first : first + size])
            for task, first in zip(batch.payload, range(0, len(starts), size), strict=True)
        ]

    def _accumulate(self, groups: list[Group]) -> Metrics:
        """Add up the gradient of one step's loss, a micro-batch at a time."""
        recipe, policy = self.recipe, self.policy
        rollouts = [rollout for group in groups for rollout in group.rollouts]
        counts = torch.tensor([len(rollout.log_probs) for rollout in rollouts], device=policy.device)
        rewards = torch.tensor([group.totals for group in groups], device=policy.device)
        advantages = group_advantages(rewards, recipe.loss).flatten()
        longest = min(recipe.max_turns * recipe.max_turn_tokens, recipe.max_context)
        weights = token_weights(counts, recipe.loss, longest)
        copies = _count_copies(rollouts, recipe.group_size)

        sums = torch.zeros(3, device=policy.device)
        for rows in self._micro_batches(list(copies), lambda row: length(rollouts[row].spans)):
            spans = [rollouts[row].spans for row in rows]
            with torch.no_grad():
                reference = policy.log_probs(spans, recipe.temperature, self.reference) if recipe.kl else None
            log_probs = policy.log_probs(spans, recipe.temperature)
            result = objective(
                log_probs,
                sampled=policy.tensor([rollouts[row].log_probs for row in rows], np.float32),
                reference=reference,
                mask=torch.arange(log_probs.shape[1], device=policy.device) < counts[rows, None],
                advantages=advantages[rows],
                weights=weights[rows] * weights.new_tensor([copies[row] for row in rows]),
                recipe=recipe,
            )
            result.loss.backward()
            sums += torch.stack(result).detach()
        loss, kl, clipped = sums.tolist()
        tokens = int(counts[list(copies)].sum())
        return {"loss": loss, "kl": kl / tokens, "clipped": clipped / tokens}

    def _descend(self, lr: float) -> Metrics:
        (group,) = self.optimizer.param_groups
        group["lr"] = lr
        norm = torch.nn.utils.clip_grad_norm_(group["params"], 1.0, error_if_nonfinite=True, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.version += 1
        return {"lr": lr, "gradient_norm": norm.item()}

    def _micro_batches(self, rows: list[T], key: Callable[[T], int]) -> Iterator[list[T]]:
        """Rows of like length together, which wastes the least on padding."""
        rows, size = sorted(rows, key=key), self.recipe.micro_batch
        return (rows[first : first + size] for first in range(0, len(rows), size))


def _count_copies(rollouts: list[Rollout], group_size: int) -> Counter[int]:
    """The rows of distinct rollouts, and how often each occurs in its group. One pass serves all copies."""
    first_rows: dict[object, int] = {}
    return Counter(
        first_rows.setdefault((row // group_size, *(span.tokens for span in rollout.spans)), row)
        for row, rollout in enumerate(rollouts)
    )


def _describe(groups: list[Group]) -> Metrics:
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    rewards = [parts for group in groups for parts in group.rewards]
    columns = {
        "reward": [sum(parts) for parts in rewards],
        **{f"reward_{name}": [getattr(parts, name) for parts in rewards] for name in Reward._fields},
        "success": [parts.success for parts in rewards],
        "turns": [len(rollout.episode.turns) for rollout in rollouts],
        "tokens": [len(rollout.log_probs) for rollout in rollouts],
        "filtered": [not group.informative for group in groups],
    }
    return {"rollouts": len(rollouts), **{name: float(np.mean(values)) for name, values in columns.items()}}
