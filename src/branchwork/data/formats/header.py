"""Whether a table's first row could be an item, which reading it as the header would lose."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

_QUOTES = " \t\xa0'\"`\u2018\u2019\u201c\u201d\u201e«»"
_SIGNS = r"[-+\u2212(<>~$€£¥\s]*"
_NUMBER = re.compile(rf"{_SIGNS}[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-%)$€£¥\s]*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_OR_TIME = re.compile(
    rf"\d+[-/:]\d[-+\d/:.,TZ\s]*([ap]m|utc)?|(\d+[-\s]+)?{_MONTH}[-\s]+\d[\d,:\s]*", re.IGNORECASE
)
YEAR = re.compile(r"(1[89]|20)\d\d")
_MISSING = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "?", "-", ".", "inf"})
_LONG_RUN = 10
_FEW_VALUES = 5
_SENTENCE_WORDS = 4


def value_among_names(names: Mapping[int, str], below: Sequence[list[str]]) -> str | None:
    """A name that looks like one of its column's values, if there is any.

    Args:
        names: The first row's cells, by their columns.
        below: The next rows, as wide as the first.
    """
    first = [name.strip(_QUOTES) for name in names.values()]
    rows = [[cells[index].strip(_QUOTES) for index in names] for cells in below]
    others = [row for row in rows if row != first]  # joined files each bring their header
    columns = [(name, [row[n] for row in others if row[n] not in _MISSING]) for n, name in enumerate(first)]
    if (figures := [each for each in columns if _is_figure(each[0])]) and not _is_a_series(figures):
        return figures[0][0]
    words = [(name, values) for name, values in columns if not _is_figure(name)]
    for name, values in words:
        if values.count(name) > max(len(values) / 10, 1):
            return name
    if any(_is_a_word(name) and values and all(map(_is_figure, values)) for name, values in words):
        return None  # a word above a column of figures is its name
    if first in rows and len(set(map(tuple, others))) <= len(others) / 2:
        return first[0]
    return next((name for name, values in words if _is_like(name, values)), None)


def _is_a_word(name: str) -> bool:
    """Not a missing value, nor a spreadsheet's error such as `#DIV/0!`."""
    return name not in _MISSING and not re.fullmatch(r"#[A-Z/0]+[!?]?", name)


def _is_figure(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text) or _DATE_OR_TIME.fullmatch(text))


def _is_a_series(columns: Sequence[tuple[str, list[str]]]) -> bool:
    """Figures do name columns as dates or years above other values, or in a run, as pixels do."""
    names, values = [name for name, _ in columns], [value for _, values in columns for value in values]
    if len(names) < 2:
        is_far_off = len(values) >= _FEW_VALUES and not any(re.fullmatch(r"\d{3,5}", each) for each in values)
        return bool(YEAR.fullmatch(names[0])) and is_far_off
    for kind in (YEAR, _DATE_OR_TIME):
        if all(map(kind.fullmatch, names)):
            return not _mostly(kind.fullmatch, values) and (kind is not YEAR or names == sorted(names))
    if not _is_a_run(names) or int(names[0]) > 1:
        return False
    second_row = [value for _, values in columns for value in values[:1]]
    return not any(map(str.isdecimal, values)) or (len(names) >= _LONG_RUN and not _is_a_run(second_row))


def _is_a_run(cells: Sequence[str]) -> bool:
    is_short = all(cell.isdecimal() and len(cell) < 10 for cell in cells)
    return is_short and all(int(b) - int(a) == 1 for a, b in pairwise(cells))


def _is_like(name: str, values: Sequence[str]) -> bool:
    """Whether it is among `values`, is a sentence as they are, or has their form, as `img_01.png` may."""
    if not _is_a_word(name) or name in values:
        return True
    if len(name.split()) >= _SENTENCE_WORDS:
        return _mostly(lambda value: len(value.split()) >= _SENTENCE_WORDS - 1, values)
    return bool(re.search(r"[\d@/.!?]", name)) and _mostly(lambda value: _form(value) == _form(name), values)


def _form(text: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+( [^\W\d_]+)*", "a", text))


def _mostly(holds: Callable[[str], object], values: Sequence[str]) -> bool:
    return sum(bool(holds(value)) for value in values) > len(values) / 2
