"""A language or vision-language model, seen as a map from spans of tokens to logits."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from branchwork.grpo.chat import Chat, Span, length
from branchwork.grpo.packing import Packed, one_to_a_row, pack
from branchwork.grpo.pictures import Pictures

Weights = Mapping[str, Tensor]
Rows = Sequence[Sequence[Span]]


class Policy:
    """The model stays in evaluation mode, so that training scores tokens just as sampling did."""

    def __init__(self, model: Any, chat: Chat, device: torch.device, *, bfloat16: bool = False) -> None:
        self.model = model.to(device).eval()
        self.chat = chat
        self.device, self.bfloat16 = device, bfloat16
        self.config = model.config.get_text_config(decoder=True)
        self.picture_token: int | None = getattr(model.config, "image_token_id", None)
        self._pictures = Pictures(model, chat)
        block = getattr(getattr(model.get_decoder(), "layers", [None])[-1], "mlp", None)
        self._last_block: Any = block if hasattr(block, "down_proj") else None  # and not a mixture of experts

    def weights(self) -> dict[str, Tensor]:
        """The parameters that train: the adapter's, or all of the language model's."""
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    @torch.no_grad()
    def set_weights(self, weights: Weights) -> None:
        for name, weight in self.weights().items():
            weight.copy_(weights[name])

    def context_limit(self, wanted: int) -> int:
        """The smaller of `wanted` and the number of tokens that the model can hold."""
        return min(wanted, getattr(self.config, "max_position_embeddings", wanted))

    def tensor(self, rows: Sequence[Sequence[Any]], dtype: DTypeLike) -> Tensor:
        """Rows of any lengths as one tensor on the device, padded on the right with zeros."""
        lengths = np.array([len(row) for row in rows])
        padded = np.zeros((len(rows), lengths.max()), dtype)
        padded[np.arange(lengths.max()) < lengths[:, None]] = list(chain.from_iterable(rows))
        return torch.from_numpy(padded).to(self.device)

    def positions(self, rows: Rows, starts: Sequence[int]) -> tuple[NDArray[np.int64], list[int]]:
        """Each token's position, [row, column] or [axis, row, column], and where each row goes on."""
        lengths = np.array([length(row) for row in rows])
        # Padding repeats a row's last position, since the next ones may lie beyond the model's last.
        positions = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1) + np.array(starts)[:, None]
        if self._pictures.on_a_grid:
            positions = np.stack([self._on_grid(*pair) for pair in zip(rows, positions, strict=True)], axis=1)
        ends = positions[..., -1].reshape(-1, len(rows)).max(axis=0) + 1
        return positions, ends.tolist()

    def logits(
        self, rows: Rows, wanted: Tensor, weights: Weights | None = None, *, past: int = 0, **inputs: Any
    ) -> Tensor:
        """One pass over rows padded on the right, with other `weights` if given.

        The output layer runs only at the `wanted` places, which count through all rows: [place, token].
        `past` is the number of columns that the cache holds.
        """

        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16), self._only_at(wanted):
            tokens = self._input_tokens(rows)
            inputs |= {"input_ids": tokens, **self._pictures.inputs(rows)}
            if self._pictures.seen_whole(rows):
                marks = tokens.eq(self.picture_token or 0).long()
                inputs["token_type_ids"] = torch.nn.functional.pad(marks, (past, 0))
            if weights is None:
                output = self.model(**inputs)
            else:
                output = torch.func.functional_call(self.model, dict(weights), kwargs=inputs)
        logits: Tensor = output.logits[0]
        return logits

    def log_probs(
        self, conversations: Rows, temperature: float = 1.0, weights: Weights | None = None
    ) -> Tensor:
        """The log-probabilities of the model's own tokens: [conversation, token], padded with zeros."""
        packed, inputs = self._lay_out(conversations)
        width = max(map(length, packed.rows))
        places, targets = [], []
        for spans, (row, columns, _) in zip(conversations, packed.places, strict=True):
            own = np.repeat([span.log_probs is not None for span in spans], [len(s.tokens) for s in spans])
            places.append(row * width + columns[:-1][own[1:]])
            targets += [token for span in spans if span.log_probs is not None for token in span.tokens]
        wanted, which = torch.from_numpy(np.concatenate(places)).to(self.device).unique(return_inverse=True)
        logits = self.logits(packed.rows, wanted, weights, use_cache=False, **inputs).float()
        scores = (logits if temperature == 1 else logits / temperature).log_softmax(dim=1)
        chosen = scores.flatten().gather(0, which * scores.shape[1] + which.new_tensor(targets))
        counts = which.new_tensor([[len(own)] for own in places])
        filled = torch.arange(int(counts.max()), device=self.device) < counts
        return chosen.new_zeros(filled.shape).masked_scatter(filled, chosen)

    @contextmanager
    def _only_at(self, wanted: Tensor) -> Iterator[None]:
        """No other token depends on a token's last feed-forward block or logits, so skip those elsewhere."""
        shapes = []

        def select(_layer: object, arguments: tuple[Tensor]) -> Tensor:
            shapes.append(arguments[0].shape)
            return arguments[0].flatten(0, 1).index_select(0, wanted)[None]

        def put_back(_layer: object, _arguments: object, output: Tensor) -> Tensor:
            whole = output.new_zeros(shapes[0]).flatten(0, 1)
            return whole.index_copy(0, wanted, output[0]).view(shapes[0])

        with ExitStack() as hooks:
            hooks.enter_context(self.model.get_output_embeddings().register_forward_pre_hook(select))
            if self._last_block is not None:
                hooks.enter_context(self._last_block.register_forward_pre_hook(select))
                hooks.enter_context(self._last_block.register_forward_hook(put_back))
            yield

    def _lay_out(self, conversations: Rows) -> tuple[Packed, dict[str, Any]]:
        """Shared rows, with their mask and positions, if one mask of ours can stand for the model's own."""
        longest = max(map(length, conversations))
        window = getattr(self.config, "sliding_window", None) or longest
        counted, _ = self.positions(conversations, [0] * len(conversations))
        takes_masks = getattr(self.model, "_supports_attention_backend", False)
        if not takes_masks or window < longest or self._pictures.seen_whole(conversations):
            placed = {"position_ids": torch.from_numpy(counted).to(self.device)}
            return one_to_a_row(conversations), placed if self._pictures.on_a_grid else {}
        # Attention costs more than sharing saves once a row is much longer than the model is wide.
        packed = pack(conversations, max(2 * longest, 3 * self.config.hidden_size // 2))
        visible = torch.from_numpy(packed.visible()).to(self.device)
        positions = np.zeros((*counted.shape[:-2], *visible.shape[:2]), np.int64)
        for one, (row, columns, _) in enumerate(packed.places):
            positions[..., row, columns] = counted[..., one, : len(columns)]
        dtype = self.model.dtype
        mask = visible.new_zeros(visible.shape, dtype=dtype).masked_fill_(~visible, -torch.inf)
        return packed, {
            "attention_mask": mask[:, None],
            "position_ids": torch.from_numpy(positions).to(self.device),
        }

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
