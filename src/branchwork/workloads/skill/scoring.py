"""From an item to the target's message, and from the target's reply to a score."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pkgutil import resolve_name
from typing import Any

from branchwork.errors import UserError, suggestion
from branchwork.workloads.skill.options import SkillOptions

Scorer = Callable[[str, Any], tuple[float, str]]

_FIELD = re.compile(r"\{(\{[^\W\d][\w .-]*\})\}|\{([^\W\d][\w .-]*)\}")
_NUMBER = re.compile(
    r"(?:(?<![\w)])-[$€£]?)?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d*\.?\d+)(?:e[-+]?\d{1,3})?"
)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def fields_of(prompt: str) -> list[str]:
    return [name for _, name in _FIELD.findall(prompt) if name]


def fill(prompt: str, item: Mapping[str, Any]) -> str:
    """`{field}` becomes its value, and `{{field}}` becomes `{field}`. All other braces stay as they are."""
    return _FIELD.sub(lambda found: found[1] or as_text(item[found[2]]), prompt)


def _normal(text: str) -> str:
    return " ".join(text.casefold().split()).lstrip("\"'`* ").rstrip("\"'`*.! ") or text.strip()


def _last_number(text: str) -> Decimal | None:
    found = _NUMBER.findall(text.casefold().replace("\N{MINUS SIGN}", "-"))
    return Decimal(re.sub("[,$€£]", "", found[-1])) if found else None


def _contains(reply: str, answer: str) -> bool:
    words = re.escape(_normal(answer))
    return bool(
        re.search(rf"(?<![a-z0-9])(?<!\d[.,](?=\d)){words}(?![a-z0-9])(?!(?<=\d)[.,]\d)", _normal(reply))
    )


BUILT_IN: dict[str, Callable[[str, str], bool]] = {
    "exact": lambda reply, answer: _normal(reply) == _normal(answer),
    "contains": _contains,
    "number": lambda reply, answer: _last_number(reply) == _last_number(answer),
}


def answers_of(item: Mapping[str, Any], field: str) -> list[str]:
    """A list holds several answers that are all right."""
    values = item[field] if isinstance(item.get(field), list) else [item.get(field)]
    return [text for value in values if value is not None and (text := as_text(value)).strip()]


def build_scorer(options: SkillOptions) -> Scorer:
    """Raises a UserError if `score` is unknown or cannot be imported."""
    name = options.score
    if matches := BUILT_IN.get(name):
        return lambda reply, item: (
            float(any(matches(reply, a) for a in answers_of(item, options.answer))),
            "",
        )
    if ":" not in name:
        hint = suggestion(name, [*BUILT_IN, "module:function"])
        raise UserError(f"workload.score: unknown scorer {name!r}; {hint}")
    try:
        function = resolve_name(name)
    except Exception as error:
        raise UserError(f"workload.score: cannot load {name}: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise UserError(f"workload.score: {name} is not a function")
    return lambda reply, item: _checked(name, function(reply, item))


def _checked(name: str, result: Any) -> tuple[float, str]:
    score, feedback = result if isinstance(result, tuple | list) and len(result) == 2 else (result, "")
    if not hasattr(score, "__float__") or not math.isfinite(score):
        raise UserError(f"{name} must return a finite number or (number, feedback), not {result!r:.60}")
    return float(score), str(feedback or "")


def check_items(options: SkillOptions, items: Sequence[Any]) -> None:
    """Raises a UserError for an item that could not be asked or scored."""
    if not (fields := fields_of(options.prompt)):
        raise UserError('workload.prompt: it names no field of the items, as "{question}" would')
    if not all(isinstance(item, dict) for item in items):
        raise UserError("workload.prompt: not all items have named fields")
    needs_answers = options.score in BUILT_IN or options.labels
    needed = [("prompt", field) for field in fields] + [("answer", options.answer)] * needs_answers
    for key, field in needed:
        if lacking := [item for item in items if item.get(field) is None]:
            hint = "" if field in lacking[0] else f"; {suggestion(field, lacking[0])}"
            raise UserError(f"workload.{key}: {len(lacking)} of {len(items)} items have no {field!r}{hint}")
    if not needs_answers:
        return
    answers = [answers_of(item, options.answer) for item in items]
    if empty := answers.count([]):
        raise UserError(f"workload.answer: {options.answer!r} is empty in {empty} of {len(items)} items")
    if options.score == "number" and any(_last_number(one) is None for each in answers for one in each):
        raise UserError(f"workload.score: number needs a number in every item's {options.answer!r}")
