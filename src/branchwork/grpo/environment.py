"""What an environment is, and the messages that it exchanges with the model. Nothing here imports torch."""

import io
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class Picture(Hashable, Protocol):
    """Something that an image-text model is shown as an image, and any other model as text."""

    def png(self) -> bytes: ...

    def text(self) -> str: ...


class Png(NamedTuple):
    """A picture that has no text form."""

    data: bytes

    def png(self) -> bytes:
        return self.data

    def text(self) -> str:
        return ""


class Message(NamedTuple):
    """Some text for the model, and then perhaps a picture.

    Args:
        text: What the model is told.
        picture: A PIL image, the bytes of an image file, or its path, which is relative to the data's
            folder. A hashable object with the methods `png()` and `text()` serves text-only models too.
    """

    text: str
    picture: Any = None


class ChatMessage(NamedTuple):
    """One message of a prompt that was given in the chat format."""

    role: str
    parts: tuple[str | Picture, ...]


Prompt = Message | tuple[ChatMessage, ...]
"""A hashable form of what `reset` returned."""


class Environment(Protocol):
    """One conversation between the model and a task. Each rollout gets a new instance.

    These members are optional:

    - `tools`: typed functions or methods that the model may call. A turn with calls gets their results
      as its reply, and does not reach `step`.
    - `state`: a hashable value that is equal whenever the model faces the same situation, for `credit: turn`.
    - `success`: whether the task was solved. It is logged, and is no part of the reward.
    - `ending`: a word that, once it is set, ends the episode and is logged as the reason.
    - `demonstrate()`: after `reset`, the texts of the turns of a good episode, for the warm start.
    """

    def reset(self, item: Any) -> str | Message | Sequence[Mapping[str, Any]]:
        """Start on an item, and return the prompt: a text, a `Message`, or chat messages."""

    def step(self, text: str) -> str | Message | None:
        """Take a turn of the model's. Return the reply, or None to end the episode."""

    def reward(self) -> float | Mapping[str, float | None] | None:
        """Called once, however the episode ended. Return a number, or named parts that are added up."""


def read_message(value: object, data_dir: Path | None) -> Message:
    """A reply with its picture loaded. Raises ValueError if it is neither a text nor a `Message`."""
    if isinstance(value, str):
        return Message(value)
    if not isinstance(value, Message) or not isinstance(value.text, str):
        raise ValueError(f"a text or a Message is needed, not {value!r:.60}")
    return value if value.picture is None else Message(value.text, read_picture(value.picture, data_dir))


def read_prompt(value: object, data_dir: Path | None, *, open_pictures: bool = True) -> Prompt:
    """What `reset` returned, with its pictures loaded. Raises ValueError if it is no prompt."""
    if isinstance(value, str | Message):
        return read_message(value, data_dir)
    if not isinstance(value, list | tuple) or not value:
        raise ValueError(f"a prompt is a text, a Message or a list of chat messages, not {value!r:.60}")
    picture = partial(read_picture, data_dir=data_dir) if open_pictures else str
    return tuple(_chat_message(message, picture) for message in value)


def read_picture(source: Any, data_dir: Path | None) -> Picture:
    """Load a picture in any form that `Message` takes. Raises ValueError if it cannot be read."""
    if hasattr(source, "png") or callable(getattr(source, "text", None)):
        picture: Picture = source
        return picture
    if isinstance(source, Mapping):  # as the datasets library stores an image
        source = source.get("bytes") or source.get("path")
    try:
        if isinstance(source, str | Path):
            return _from_file((data_dir or Path()).joinpath(source).read_bytes())
        return _from_file(source) if isinstance(source, bytes) else _from_image(source)
    except (OSError, AttributeError) as error:
        raise ValueError(f"cannot read the picture {source!r:.80}: {error}") from None


def _chat_message(message: object, picture: Callable[[Any], str | Picture]) -> ChatMessage:
    match message:
        case {"role": str(role), "content": str(text)}:
            return ChatMessage(role, (text,))
        case {"role": str(role), "content": [*parts]}:
            return ChatMessage(role, tuple(_part(part, picture) for part in parts))
    raise ValueError(f"a chat message has a role and a content, unlike {message!r:.60}")


def _part(part: object, picture: Callable[[Any], str | Picture]) -> str | Picture:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", **rest} if source := rest.get("image") or rest.get("path"):
            return picture(source)
    raise ValueError(f"a part of a message is a text or an image with its source, unlike {part!r:.60}")


@lru_cache(maxsize=64)
def _from_file(content: bytes) -> Png:
    from PIL import Image

    return _from_image(Image.open(io.BytesIO(content)))


def _from_image(image: Any) -> Png:
    from PIL import ImageOps

    file = io.BytesIO()
    ImageOps.exif_transpose(image).convert("RGB").save(file, "PNG")
    return Png(file.getvalue())
