"""Decoding with a key-value cache that lasts across turns and is shared between rollouts.

Keys and values lie in one pool, a slot for each token, and a conversation is a list of slots. So any
of them can be batched together, a finished one is simply left out, and those with a common past
share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from branchwork.grpo.chat import Span, length
from branchwork.grpo.policy import Policy


@dataclass(frozen=True, eq=False)
class Context:
    """The tokens that the model has read so far, as slots of the pool."""

    slots: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    position: int = 0
    """Of the next token."""

    def __len__(self) -> int:
        return len(self.slots)


Request = tuple[Context, tuple[Span, ...]]


@dataclass
class _Layout:
    """Where the tokens of the coming forward pass lie, in every layer's pool. Slot 0 is padding."""

    slots: Tensor
    """[row, column]: the past, padded on the left, then the new tokens, padded on the right."""
    past: int = 0
    used: int = 1


class _PooledLayer(DynamicLayer):
    def __init__(self, layout: _Layout) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.layout = layout

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.keys, keys = self._exchange(self.keys, key_states)
        self.values, values = self._exchange(self.values, value_states)
        return keys, values

    def get_seq_length(self) -> int:
        return self.layout.past

    def _exchange(self, pool: Tensor | None, new: Tensor) -> tuple[Tensor, Tensor]:
        """Add `new` [row, head, column, dim] to `pool` [slot, head, dim], and gather each row's whole."""
        slots, used = self.layout.slots, self.layout.used
        if pool is None or len(pool) < used:
            grown = new.new_empty(used + used // 2, new.shape[1], new.shape[3])
            if pool is not None:
                grown[: len(pool)] = pool
            pool = grown
        pool[slots[:, self.layout.past :]] = new.transpose(1, 2)
        pool[0] = 0  # padding is masked, but a NaN would pass through the mask
        return pool, pool.index_select(0, slots.flatten()).unflatten(0, slots.shape).transpose(1, 2)


class Decoder:
    """Holds the cache of one batch of rollouts."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._layout = _Layout(slots=torch.empty(0))
        self._cache = Cache(
            layers=[_PooledLayer(self._layout) for _ in range(policy.config.num_hidden_layers)]
        )

    @torch.no_grad()
    def read(self, requests: Sequence[Request]) -> tuple[list[Context], Tensor]:
        """Add spans to each context. Return the new contexts, and their next logits [request, token].

        Equal requests are computed once, and get the very same context.
        """
        rows = {request: row for row, request in enumerate(dict.fromkeys(requests))}
        contexts, logits = self._forward(list(rows))
        order = [rows[request] for request in requests]
        return [contexts[row] for row in order], logits[order]

    def _forward(self, requests: list[Request]) -> tuple[list[Context], Tensor]:
        layout, device = self._layout, self._policy.device
        past = max(len(context) for context, _ in requests)
        lengths = [length(spans) for _, spans in requests]
        slots = np.zeros((len(requests), past + max(lengths)), np.int64)
        rows = [spans for _, spans in requests]
        positions, ends = self._policy.positions(rows, [context.position for context, _ in requests])
        contexts = []
        for row, (context, _), new, end in zip(slots, requests, lengths, ends, strict=True):
            row[past - len(context) : past] = context.slots
            row[past : past + new] = range(layout.used, layout.used + new)
            contexts.append(Context(row[past - len(context) : past + new], end))
            layout.used += new

        layout.slots, layout.past = torch.from_numpy(slots).to(device), past
        columns, last = (torch.tensor(lengths, device=device) - 1).unique(return_inverse=True)
        logits = self._policy.logits(
            rows,
            attention_mask=layout.slots > 0,
            position_ids=positions,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=columns,
        )
        return contexts, logits[torch.arange(len(requests), device=device), last].float()
