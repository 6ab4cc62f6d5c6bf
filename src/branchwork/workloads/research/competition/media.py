"""A few words on a picture, a sound or a text, read from the start of its file."""

import struct
import wave
from contextlib import suppress
from pathlib import Path

_HEAD_BYTES = 2**18
_PNG_COLOURS = {0: "grey", 2: "RGB", 3: "palette", 4: "grey with alpha", 6: "RGBA"}
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)


def describe_file(path: Path) -> str:
    """Its size, and for PNG, JPEG, WAV, NumPy and text files what is in it."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    size = f"{path.stat().st_size:,} bytes"
    with suppress(struct.error, wave.Error, EOFError, ZeroDivisionError):  # a damaged file has only a size
        if content := _content(path, head):
            return f"{size}, {content}"
    return size


def _content(path: Path, head: bytes) -> str | None:
    if head.startswith(b"\x89PNG"):
        width, height, _, colour = struct.unpack_from(">IIBB", head, 16)
        return f"PNG {width}×{height} {_PNG_COLOURS.get(colour, '')}"
    if head.startswith(b"\xff\xd8"):
        at = 2
        while (segment := struct.unpack_from(">xBH", head, at))[0] not in _JPEG_FRAMES:
            at += 2 + segment[1]
        height, width, channels = struct.unpack_from(">HHB", head, at + 5)
        return f"JPEG {width}×{height} {'grey' if channels == 1 else 'colour'}"
    if head[8:12] == b"WAVE":
        with wave.open(str(path)) as sound:
            rate = sound.getframerate()
            return f"WAV {sound.getnframes() / rate:.3g} s, {rate} Hz, {sound.getnchannels()} channel(s)"
    if head.startswith(b"\x93NUMPY"):
        return f"NumPy {head[10 : head.find(b'}') + 1].decode(errors='replace'):.120}"
    return None if b"\0" in head else f"starts {head[:120].decode(errors='replace')!r}"
