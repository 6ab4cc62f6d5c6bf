"""A language or vision-language model, seen as a map from spans of tokens to logits."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from branchwork.grpo.chat import Chat, Span
from branchwork.grpo.puzzles.protocol import Puzzle

Weights = Mapping[str, Tensor]


class Policy:
    """The model stays in evaluation mode, so that training scores tokens just as sampling did.

    Its vision encoder is frozen, so that a picture is encoded once, however often it is shown.
    """

    def __init__(self, model: Any, chat: Chat, device: torch.device) -> None:
        self.model = model.to(device).eval()
        self.chat = chat
        self.device = device
        self.config = model.config.get_text_config(decoder=True)
        self._features = lru_cache(maxsize=2048)(self._encode_picture)

    def weights(self) -> dict[str, Tensor]:
        """The parameters that train: the adapter's, or all of the language model's."""
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    @torch.no_grad()
    def set_weights(self, weights: Weights) -> None:
        for name, weight in self.weights().items():
            weight.copy_(weights[name])

    def tensor(self, rows: Sequence[Sequence[Any]], dtype: DTypeLike) -> Tensor:
        """Rows of any lengths as one tensor on the device, padded on the right with zeros."""
        lengths = np.array([len(row) for row in rows])
        padded = np.zeros((len(rows), lengths.max()), dtype)
        padded[np.arange(lengths.max()) < lengths[:, None]] = list(chain.from_iterable(rows))
        return torch.from_numpy(padded).to(self.device)

    def logits(self, rows: Sequence[Sequence[Span]], weights: Weights | None = None, **inputs: Any) -> Tensor:
        """One pass over rows padded on the right, with other `weights` if given: [row, column, token]."""
        with self._autocast():
            inputs["inputs_embeds"] = self._embed(rows, weights or {})
            if weights is None:
                output = self.model(**inputs)
            else:
                output = torch.func.functional_call(self.model, dict(weights), kwargs=inputs)
        logits: Tensor = output.logits
        return logits

    def log_probs(
        self, rows: Sequence[Sequence[Span]], temperature: float = 1.0, weights: Weights | None = None
    ) -> Tensor:
        """The log-probabilities of the model's own tokens, in order: [row, token], padded with zeros."""
        own = [[span.log_probs is not None for span in row for _ in span.tokens] for row in rows]
        mask = self.tensor(own, bool)[:, 1:]
        targets = self._tokens(rows)[:, 1:][mask]
        columns = mask.any(dim=0).nonzero()[:, 0]
        logits = self.logits(rows, weights, logits_to_keep=columns, use_cache=False)[mask[:, columns]]
        scores = -torch.nn.functional.cross_entropy(logits.float() / temperature, targets, reduction="none")
        counts = mask.sum(dim=1, keepdim=True)
        filled = torch.arange(int(counts.max()), device=self.device) < counts
        return scores.new_zeros(filled.shape).masked_scatter(filled, scores)

    def _tokens(self, rows: Sequence[Sequence[Span]]) -> Tensor:
        return self.tensor([[token for span in row for token in span.tokens] for row in rows], np.int64)

    def _embed(self, rows: Sequence[Sequence[Span]], weights: Weights) -> Tensor:
        tokens, table = self._tokens(rows), self.model.get_input_embeddings()
        other = (
            [weights[name] for name, own in self.weights().items() if own is table.weight] if weights else []
        )
        embeddings: Tensor = (
            torch.func.functional_call(table, {"weight": other[0]}, tokens) if other else table(tokens)
        )
        pictures = [span.picture for row in rows for span in row if span.picture is not None]
        if not pictures:
            return embeddings
        # A picture token that the model sampled is an ordinary word, with no picture behind it.
        shown = self.tensor(
            [[span.picture is not None for span in row for _ in span.tokens] for row in rows], bool
        )
        slots = shown & (tokens == self.model.config.image_token_id)
        features = torch.cat([self._features(picture) for picture in pictures])
        return embeddings.masked_scatter(slots[..., None], features.to(embeddings.dtype))

    @torch.no_grad()
    def _encode_picture(self, picture: Puzzle) -> Tensor:
        inputs = self.chat.pixels(picture).to(self.device)
        names = set(inputs).intersection(self.chat.processor.image_processor.model_input_names)
        features = self.model.get_image_features(**{name: inputs[name] for name in names}, return_dict=True)
        return torch.cat([part.flatten(end_dim=-2) for part in features.pooler_output])

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type == "cuda")
