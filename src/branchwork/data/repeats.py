"""Rows that are the same item under different ids, and so belong in one split."""

import json
import re
from collections.abc import Sequence

from branchwork.data.items import EncodedItem, identity_of

_ID_NAME = re.compile(r"(?i:(.*[_. -])?(id|idx|index|qid|uid|uuid|guid))|.*[a-z]I[dD]")
_SENTENCE = re.compile(rb'(?<=[:,\[] )"[^" ]+ [^" ]+ [^"]+"(?!:)')
"""A JSON value that is a text of three words or more."""
_MOST_COPIES = 10
"""On average. A text that has more is taken for the name of a class."""


def join_repeats(parts: Sequence[Sequence[EncodedItem]]) -> list[list[EncodedItem]]:
    """Give the rows that differ only in their id the group of the first of them, across all `parts`.

    Every other row keeps its group, so data without such repeats is split as if it had no ids.
    """
    first: dict[bytes, bytes] = {}
    return [
        [
            row if (group := first.setdefault(content, row.group)) == row.group else row._replace(group=group)
            for row, content in zip(rows, _contents(rows), strict=True)
        ]
        for rows in parts
    ]


def _contents(rows: Sequence[EncodedItem]) -> list[bytes]:
    """Each row's hash without its ids, or with them if they are what tells items apart.

    They are in a table of ids and labels, where the id names a picture and equal labels are no repeats.
    """
    whole = [row.identity for row in rows]
    if not (ids := _id_fields(rows)):
        return whole
    items = (json.loads(row.line.decode()) for row in rows)
    contents = [identity_of({k: v for k, v in item.items() if k not in ids}) for item in items]
    examples = dict(zip(contents, rows, strict=True)).values()
    if (copies := len(set(whole)) / len(examples)) < 2:
        return contents
    are_texts = 2 * sum(bool(_SENTENCE.search(row.line)) for row in examples) > len(examples) > 1
    return contents if are_texts and copies <= _MOST_COPIES else whole


def _id_fields(rows: Sequence[EncodedItem]) -> set[str]:
    """The fields that are named like an id and differ in all rows, unlike a `user_id` in a table of sales."""
    if not rows or not all(row.line.startswith(b"{") for row in rows):
        return set()
    fields = json.loads(rows[0].line)
    values: dict[str, set[str]] = {name: set() for name in fields if _ID_NAME.fullmatch(name)}
    if not 0 < len(values) < len(fields):
        return set()
    lines = {row.identity: row.line for row in rows}.values()
    for item in map(json.loads, map(bytes.decode, lines)):
        for name, seen in values.items():
            seen.add(repr(item.get(name)))
    return {name for name, seen in values.items() if len(seen) == len(lines)}
