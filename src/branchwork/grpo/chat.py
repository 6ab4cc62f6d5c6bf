"""Messages as tokens, in a model's own chat format.

A conversation is only ever added to. Sampled tokens are never decoded and encoded again, because a
tokenizer need not give the same ones back.
"""

import io
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from PIL import Image

from branchwork.grpo.episode import Message
from branchwork.grpo.puzzles.protocol import Puzzle

_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}"
    "{{ eos_token if m.role == 'assistant' }}{{ '\n' }}{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt }}"
)
_SAID, _SLOT = "BRANCHWORKSAID", "BRANCHWORKSLOT"


class Span(NamedTuple):
    """A run of tokens: a message with at most one picture, or a turn of the model's."""

    tokens: tuple[int, ...]
    picture: Puzzle | None = None
    log_probs: tuple[float, ...] | None = None
    """Of a turn, as sampled. Only spans that have them are trained on."""


def length(spans: Sequence[Span]) -> int:
    """How many tokens they hold."""
    return sum(len(span.tokens) for span in spans)


class Chat:
    """Wraps a tokenizer, or the processor of an image-text model."""

    def __init__(self, processor: Any, *, pictures: bool, stop_tokens: Sequence[int]) -> None:
        self.processor = processor
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.pictures = pictures
        self.stop_tokens = frozenset({self.tokenizer.eos_token_id, *stop_tokens})
        self._template = processor.chat_template or _PLAIN_TEMPLATE
        self._frame = lru_cache(maxsize=None)(self._find_frame)
        self._encode = lru_cache(maxsize=2**16)(self._encode_message)
        self.decode = lru_cache(maxsize=2**12)(self._decode)

    def opening(self, message: Message) -> Span:
        """The first message, up to where the model starts to write."""
        return self._encode(message, first=True)

    def reply(self, message: Message, after: int) -> Span:
        """A later message, which also ends the model's turn unless its last token, `after`, did."""
        span = self._encode(message, first=False)
        return span._replace(tokens=span.tokens[1:]) if span.tokens[0] == after else span

    def turn(self, text: str) -> Span:
        """A turn as the model should have written it."""
        closing = self.reply(Message(""), after=-1).tokens[0]
        end = closing if closing in self.stop_tokens else self.tokenizer.eos_token_id
        tokens = (*self.tokenizer.encode(text, add_special_tokens=False), end)
        return Span(tokens, log_probs=(0.0,) * len(tokens))

    def pixels(self, picture: Puzzle) -> Any:
        """The inputs of the vision encoder for one picture."""
        return self._process("".join(self._frame(True, True)), picture)

    def _process(self, text: str, picture: Puzzle) -> Any:
        """The processor's tokens and pixels for a text that shows one picture."""
        image = Image.open(io.BytesIO(picture.png()))
        options = {"add_special_tokens": False, "return_tensors": "pt"}
        if hasattr(self.processor.image_processor, "do_image_splitting"):
            options["do_image_splitting"] = False  # or a board is enlarged and tiled: 17 times the tokens
        return self.processor(text=[text], images=[[image]], **options)

    def _decode(self, tokens: tuple[int, ...]) -> str:
        return str(self.tokenizer.decode([token for token in tokens if token not in self.stop_tokens]))

    def _encode_message(self, message: Message, *, first: bool) -> Span:
        text, board = message
        before, after = self._frame(first, self.pictures and board is not None)
        if board is not None:
            if self.pictures:
                (tokens,) = self._process(before + text + after, board)["input_ids"].tolist()
                return Span(tuple(tokens), board)
            text += board.text() + "\n"
        return Span(tuple(self.tokenizer.encode(before + text + after, add_special_tokens=False)))

    def _find_frame(self, first: bool, with_picture: bool) -> tuple[str, str]:
        """What the chat template writes before and after the text of a user's message."""
        earlier = [] if first else [self._message("user", "Go."), self._message("assistant", _SAID)]
        rendered = self.processor.apply_chat_template(
            [*earlier, self._message("user", _SLOT, with_picture)],
            chat_template=self._template,
            add_generation_prompt=True,
            tokenize=False,
        )
        before, _, after = rendered.rpartition(_SAID)[2].partition(_SLOT)
        return before, after

    def _message(self, role: str, text: str, with_picture: bool = False) -> dict[str, Any]:
        if self.processor is self.tokenizer:
            return {"role": role, "content": text}
        pictures = [{"type": "image"}] if with_picture else []
        return {"role": role, "content": [{"type": "text", "text": text}, *pictures]}
