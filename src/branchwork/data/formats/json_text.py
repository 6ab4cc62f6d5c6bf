"""JSON and JSON Lines."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from branchwork.data.formats.opened import CODE_FENCE, FENCED, OpenedFile
from branchwork.data.items import MAX_ITEM_BYTES, TOO_DEEP, TOO_LARGE, Item
from branchwork.errors import UserError

_ITEM_KEYS = ("data", "items", "rows", "records", "examples")
_MAX_LINE = 6 * MAX_ITEM_BYTES  # an escape such as \u0041 spends six characters on one byte


def read_json(file: OpenedFile) -> Iterator[tuple[str, Item]]:
    """An array, an object that wraps one, an object of id to item, or JSON Lines."""
    with file.text() as text:
        yield from _read_document(text.read(), file.name)


def read_json_lines(file: OpenedFile) -> Iterator[tuple[str, Item]]:
    """One item a line, without holding the file in memory; or one array, under the wrong name."""
    with file.text() as text:
        first = text.readline(_MAX_LINE)
        if first.lstrip().startswith("["):
            yield from _read_document(first + text.read(), file.name)
        else:
            yield from _read_lines(chain([first], iter(lambda: text.readline(_MAX_LINE), "")), file.name)


def _read_lines(lines: Iterable[str], name: str) -> Iterator[tuple[str, Item]]:
    for number, line in enumerate(lines, start=1):
        place = f"{name}, line {number}"
        if len(line) >= _MAX_LINE:
            raise UserError(f"{place}: {TOO_LARGE}")
        if content := line.lstrip("\ufeff").rstrip():  # joined files each bring a byte-order mark
            try:
                item = _DECODER.decode(content)
            except (ValueError, RecursionError) as error:
                raise UserError(f"{place}: {_explain(error)}") from None
            yield place, item


def _read_document(text: str, name: str) -> Iterator[tuple[str, Item]]:
    text = text.removeprefix("\ufeff")
    if not text or text.isspace():
        return
    try:
        document = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        first_value_fills_a_line = "\n" not in text[: error.pos].strip()
        if error.msg != "Extra data" or not first_value_fills_a_line:
            raise UserError(f"{name}, line {error.lineno}: {_explain(error)}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name}: {_explain(error)}") from None
    else:
        for number, item in enumerate(_unwrap(document, name), start=1):
            yield f"{name}, item {number}", item
        return
    yield from _read_lines(text.split("\n"), name)


def _unwrap(document: Any, name: str) -> Iterable[Item]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    arrays = {key: value for key, value in document.items() if isinstance(value, list)}
    candidates = [key for key in arrays if key in _ITEM_KEYS or len(document) == 1] or [
        key for key, array in arrays.items() if array and isinstance(array[0], dict)
    ]
    if len(candidates) > 1:
        raise UserError(
            f"{name} holds several arrays ({', '.join(map(repr, candidates[:5]))}); "
            "save the one with the items by itself"
        )
    if candidates:
        return arrays[candidates[0]]
    if not all(isinstance(value, dict) for value in document.values()):
        return [document]
    if document and all("0" in value and "1" in value for value in document.values()):
        raise UserError(f"{name} holds columns, not items; from pandas, save it with orient='records'")
    return document.values()


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Plain decoding would keep the last of them, and so drop an item or a field unseen."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice in one object")
    return mapping


def _explain(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({_cause(error)})"
    return TOO_DEEP if isinstance(error, RecursionError) else str(error)


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith(CODE_FENCE):
        return FENCED
    if rest.startswith(("//", "/*", "#")):
        return f"it allows no comments; delete the one at column {error.colno}"
    if rest == "," or (before.endswith(",") and rest.startswith(("]", "}"))):
        return "it allows no comma after the last value; delete it"
    return f"{error.msg.removesuffix(' at')} at column {error.colno}"


_DECODER = json.JSONDecoder(object_pairs_hook=_refuse_repeated_keys)
