"""Reading a table's texts as numbers, as classes, or as other spellings of known values."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


# A blend's program holds the source of this function and the next, so they use only the standard library.
def meaning(text: str) -> object:
    """Equal for the spellings that pandas gives one value, such as 007, 7 and 7.0."""
    text = text.strip()
    with suppress(ArithmeticError):
        if (number := Decimal({"true": "1", "false": "0"}.get(text.lower(), text))).is_finite():
            return number
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return text.lower()


def speller(known: Iterable[str]) -> Callable[[str], str]:
    """A function that respells a text as the one known text with its meaning, if there is just one."""
    exact = set(known)
    alike: dict[object, str | None] = {}

    def spell(text: str) -> str:
        if text in exact:
            return text
        if not alike:
            for each in exact:
                key = meaning(each)
                alike[key] = None if key in alike else each
        return alike.get(meaning(text)) or text

    return spell


def numbers(column: pa.ChunkedArray) -> Floats:
    """NaN for a cell that holds no number."""
    try:
        return np.asarray(column.cast(pa.float64()))
    except pa.ArrowInvalid:
        texts, codes = factorized(column)
        return np.array([_number(text) for text in texts])[codes]


def _number(text: str) -> float:
    try:
        return np.nan if "_" in text else float(text)
    except ValueError:
        return np.nan


def factorized(column: pa.ChunkedArray) -> tuple[list[str], Ints]:
    """The column's different texts, and for each cell its position among them."""
    texts = pc.unique(column)
    return texts.to_pylist(), np.asarray(pc.index_in(column, texts), np.int64)


def classes_in(column: pa.ChunkedArray) -> tuple[list[str], Ints]:
    """As `factorized`, but sorted, by value if all are numbers. 1 and 1.0 are one class."""
    texts, codes = factorized(column)
    present = set(texts)
    texts = [whole if (whole := re.sub(r"(?<=\d)\.0+$", "", text)) in present else text for text in texts]
    classes = sorted(set(texts))
    if all(np.isfinite(_number(text)) for text in classes):
        classes.sort(key=float)
    position = {text: index for index, text in enumerate(classes)}
    return classes, np.array([position[text] for text in texts], np.int64)[codes]


def some(texts: Sequence[object], most: int = 5) -> str:
    """The first few, quoted, for a message."""
    shown = ", ".join(f"{text!r:.60}" for text in texts[:most])
    return shown + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
