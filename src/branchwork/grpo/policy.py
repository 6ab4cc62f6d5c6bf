"""A language or vision-language model, seen as a map from spans of tokens to logits."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from branchwork.grpo.chat import Chat, Span, length
from branchwork.grpo.pictures import Pictures

Weights = Mapping[str, Tensor]
Rows = Sequence[Sequence[Span]]


class Policy:
    """The model stays in evaluation mode, so that training scores tokens just as sampling did."""

    def __init__(self, model: Any, chat: Chat, device: torch.device) -> None:
        self.model = model.to(device).eval()
        self.chat = chat
        self.device = device
        self.config = model.config.get_text_config(decoder=True)
        self.picture_token: int | None = getattr(model.config, "image_token_id", None)
        self._pictures = Pictures(model, chat)

    def weights(self) -> dict[str, Tensor]:
        """The parameters that train: the adapter's, or all of the language model's."""
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    @torch.no_grad()
    def set_weights(self, weights: Weights) -> None:
        for name, weight in self.weights().items():
            weight.copy_(weights[name])

    def context_limit(self, wanted: int) -> int:
        """As many tokens as are wanted, if the model can hold them."""
        return min(wanted, getattr(self.config, "max_position_embeddings", wanted))

    def tensor(self, rows: Sequence[Sequence[Any]], dtype: DTypeLike) -> Tensor:
        """Rows of any lengths as one tensor on the device, padded on the right with zeros."""
        lengths = np.array([len(row) for row in rows])
        padded = np.zeros((len(rows), lengths.max()), dtype)
        padded[np.arange(lengths.max()) < lengths[:, None]] = list(chain.from_iterable(rows))
        return torch.from_numpy(padded).to(self.device)

    def positions(self, rows: Rows, starts: Sequence[int]) -> tuple[Tensor, list[int]]:
        """Each token's position, [row, column] or [axis, row, column], and where each row goes on."""
        lengths = np.array([length(row) for row in rows])
        # Padding repeats a row's last position, since the next ones may lie beyond the model's last.
        positions = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1) + np.array(starts)[:, None]
        if self._pictures.on_a_grid:
            positions = np.stack([self._on_grid(*pair) for pair in zip(rows, positions, strict=True)], axis=1)
        ends = positions[..., -1].reshape(-1, len(rows)).max(axis=0) + 1
        return torch.from_numpy(positions).to(self.device), ends.tolist()

    def logits(self, rows: Rows, weights: Weights | None = None, **inputs: Any) -> Tensor:
        """One pass over rows padded on the right, with other `weights` if given: [row, column, token]."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type == "cuda"):
            inputs |= {"input_ids": self._input_tokens(rows), **self._pictures.inputs(rows)}
            if weights is None:
                output = self.model(**inputs)
            else:
                output = torch.func.functional_call(self.model, dict(weights), kwargs=inputs)
        logits: Tensor = output.logits
        return logits

    def log_probs(self, rows: Rows, temperature: float = 1.0, weights: Weights | None = None) -> Tensor:
        """The log-probabilities of the model's own tokens, in order: [row, token], padded with zeros."""
        own = [[span.log_probs is not None for span in row for _ in span.tokens] for row in rows]
        mask = self.tensor(own, bool)[:, 1:]
        columns = mask.any(dim=0).nonzero()[:, 0]
        placed = (
            {"position_ids": self.positions(rows, [0] * len(rows))[0]} if self._pictures.on_a_grid else {}
        )
        logits = self.logits(rows, weights, logits_to_keep=columns, use_cache=False, **placed)[
            mask[:, columns]
        ]
        targets = self._tokens(rows)[:, 1:][mask]
        scores = -torch.nn.functional.cross_entropy(logits.float() / temperature, targets, reduction="none")
        counts = mask.sum(dim=1, keepdim=True)
        filled = torch.arange(int(counts.max()), device=self.device) < counts
        return scores.new_zeros(filled.shape).masked_scatter(filled, scores)

    def _tokens(self, rows: Rows) -> Tensor:
        return self.tensor([[token for span in row for token in span.tokens] for row in rows], np.int64)

    def _input_tokens(self, rows: Rows) -> Tensor:
        """A picture token that the model wrote has no picture behind it, so it is read as token 0."""
        tokens = self._tokens(rows)
        if self.picture_token is None:
            return tokens
        bare = self.tensor(
            [[span.picture is None for span in row for _ in span.tokens] for row in rows], bool
        )
        return tokens.masked_fill(bare & (tokens == self.picture_token), 0)

    def _on_grid(self, row: Sequence[Span], counted: NDArray[np.int64]) -> NDArray[np.int64]:
        parts, start = [], counted[0]
        for span in row:
            parts.append(start + self._pictures.positions(span))
            start = parts[-1].max() + 1
        placed = np.concatenate(parts, axis=1)
        return np.pad(placed, ((0, 0), (0, len(counted) - placed.shape[1])), mode="edge")
