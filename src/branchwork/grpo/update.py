"""The gradient of GRPO's loss on some groups of rollouts, added up a micro-batch at a time."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from branchwork.grpo.chat import Span
from branchwork.grpo.losses import objective, token_weights
from branchwork.grpo.metrics import Metrics, Scored
from branchwork.grpo.policy import Policy, Weights
from branchwork.grpo.recipe import Recipe


def micro_batches(conversations: Sequence[Sequence[Span]], size: int) -> list[list[int]]:
    """Indices in batches of `size` distinct conversations. Those that begin alike are put together."""
    copies: dict[tuple[object, ...], list[int]] = {}
    for index, spans in enumerate(conversations):
        copies.setdefault(tuple((span.tokens, span.picture) for span in spans), []).append(index)
    ordered = sorted(copies.values(), key=lambda same: [span.tokens for span in conversations[same[0]]])
    return [list(chain(*ordered[first : first + size])) for first in range(0, len(ordered), size)]


class Update:
    """The rollouts of one optimizer step. Make it while the policy still has the weights that played them."""

    def __init__(
        self, policy: Policy, recipe: Recipe, scored: Sequence[Scored], reference: Weights, *, first: bool
    ) -> None:
        """`first` says that no other update comes between the rollouts and this one."""
        self._policy, self._recipe, self._reference = policy, recipe, reference
        counts = torch.tensor([len(one.rollout.log_probs) for one in scored], device=policy.device)
        longest = min(recipe.max_turns * recipe.max_turn_tokens, recipe.max_context)
        if not (recipe.puzzle or recipe.environment or recipe.tools):
            longest = min(longest, recipe.max_turn_tokens)
        weights = token_weights(counts, recipe.loss, longest)
        # Without a KL penalty, the turns after the last one that has an advantage add nothing to the loss.
        needed = [_Row(one, whole=recipe.kl > 0) for one in scored]
        kept = [index for index, row in enumerate(needed) if row.spans]
        self._rows, self._weights = [needed[index] for index in kept], weights[kept]
        self._batches = micro_batches([row.spans for row in self._rows], recipe.micro_batch)
        # In bfloat16 the sampler's log-probabilities differ from the trainer's by enough to be clipped.
        self._old = [
            None if first else self._score(batch) if policy.bfloat16 else self._sampled(batch)
            for batch in self._batches
        ]
        self._frozen: list[Tensor | None] = [None] * len(self._batches)

    def accumulate(self) -> Metrics:
        """Add the gradient to the weights'."""
        recipe, policy = self._recipe, self._policy
        sums = torch.zeros(3, device=policy.device)
        for place, batch in enumerate(self._batches):
            rows = [self._rows[index] for index in batch]
            if recipe.kl and self._frozen[place] is None:
                self._frozen[place] = self._score(batch, self._reference)
            log_probs = policy.log_probs([row.spans for row in rows], recipe.temperature)
            if (old := self._old[place]) is None:
                old = self._old[place] = log_probs.detach()
            result = objective(
                log_probs,
                sampled=old,
                reference=self._frozen[place],
                mask=policy.tensor([[True] * len(row.advantages) for row in rows], bool),
                advantages=policy.tensor([row.advantages for row in rows], np.float32),
                weights=self._weights[batch],
                recipe=recipe,
            )
            result.loss.backward()
            sums += torch.stack(result).detach()
        loss, kl, clipped = sums.tolist()
        tokens = sum(len(row.advantages) for row in self._rows)
        return {"loss": loss, "kl": kl / tokens, "clipped": clipped / tokens}

    @torch.no_grad()
    def _score(self, batch: list[int], weights: Weights | None = None) -> Tensor:
        return self._policy.log_probs([self._rows[i].spans for i in batch], self._recipe.temperature, weights)

    def _sampled(self, batch: list[int]) -> Tensor:
        rows = [[value for span in self._rows[i].spans for value in span.log_probs or ()] for i in batch]
        return self._policy.tensor(rows, np.float32)


class _Row:
    """The spans of a rollout that the loss needs, and the advantage of each token that the model wrote."""

    def __init__(self, scored: Scored, *, whole: bool) -> None:
        spans = scored.rollout.spans
        places = [place for place, span in enumerate(spans) if span.log_probs is not None]
        turns = list(zip(places, scored.advantages, strict=True))
        while turns and not whole and not turns[-1][1]:
            turns.pop()
        self.spans = spans[: turns[-1][0] + 1] if turns else []
        self.advantages = [advantage for place, advantage in turns for _ in spans[place].tokens]
