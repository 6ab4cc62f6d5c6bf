"""Pictures of boards."""

import io
from collections.abc import Sequence
from typing import Literal, NamedTuple

_CELL = 48


class Tile(NamedTuple):
    """How one cell looks: a background, and on it a shape, a label or both."""

    background: str
    shape: Literal["circle", "square"] | None = None
    colour: str = "black"
    label: str = ""


def draw(rows: Sequence[Sequence[Tile]]) -> bytes:
    """A PNG of the tiles."""
    from PIL import Image, ImageDraw  # text boards need no extra

    image = Image.new("RGB", (_CELL * len(rows[0]), _CELL * len(rows)))
    pen = ImageDraw.Draw(image)
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            x, y = column * _CELL, row * _CELL
            pen.rectangle((x, y, x + _CELL, y + _CELL), tile.background, outline="grey")
            if tile.shape:
                paint = pen.ellipse if tile.shape == "circle" else pen.rectangle
                paint((x + 8, y + 8, x + _CELL - 8, y + _CELL - 8), tile.colour)
            if tile.label:
                centre = (x + _CELL / 2, y + _CELL / 2)
                pen.text(centre, tile.label, "black", anchor="mm", font_size=_CELL // 2)
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
