"""What each agent last reported. A user's own agent may report any fields, so all are shown."""

from typing import Any, NamedTuple

from branchwork.agents.streams.fields import Row
from branchwork.report.wording import value_text

_MOST_LISTED = 12

_GLOSSARY = {
    "x": ("Best params seen", ""),
    "favourite": (
        "The model's favourite",
        "Of those tried. With noise, it need not have scored best.",
    ),
    "lengthscale": ("Length scales", "In units of each range. The shorter, the more the parameter matters."),
    "sizes": ("Cluster sizes", "Validation items that the experiments scored alike."),
    "means": ("Cluster means", "The mean score of each cluster's items."),
    "explained": ("Variance explained", "The share of the variance in item scores, by component."),
}
_AS_BARS = ("lengthscale", "sizes", "means", "explained")
_SPELLED = {"y": "best score seen", "known": "experiments seen", "last": "last seen"}


class Field(NamedTuple):
    name: str
    text: str
    bar: float | None = None
    """In percent of the largest in its group."""


class Group(NamedTuple):
    title: str
    caption: str
    fields: list[Field]


def beliefs_of(report: Row) -> list[Group]:
    """Fields such as `x.lr` and `x.layers` form a group, as does a list that is drawn as bars."""
    grouped: dict[str, dict[str, Any]] = {"": {}}
    for name, value in report.items():
        prefix, dot, rest = name.partition(".")
        if value is None:
            continue
        if dot:
            grouped.setdefault(prefix, {})[rest] = value
        elif name in _AS_BARS and isinstance(value, list) and len(value) <= _MOST_LISTED:
            grouped[name] = {str(position): item for position, item in enumerate(value)}
        else:
            grouped[""][_SPELLED.get(name, name)] = value
    return [_group(prefix, values) for prefix, values in grouped.items() if values]


def _group(prefix: str, values: dict[str, Any]) -> Group:
    title, caption = _GLOSSARY.get(prefix, (prefix or "Summary", ""))
    drawable = prefix in _AS_BARS and all(isinstance(v, int | float) and v >= 0 for v in values.values())
    largest = max(values.values()) if drawable else 0
    fields = [Field(name, _brief(v), 100 * (v / largest) if largest else None) for name, v in values.items()]
    return Group(title, caption, fields)


def _brief(value: object) -> str:
    if not isinstance(value, list):
        return value_text(value)
    if value and isinstance(value[0], list):
        return f"{len(value):,} lists of {len(value[0]):,}"
    rest = f", … ({len(value):,} in all)" if len(value) > _MOST_LISTED else ""
    return ", ".join(map(value_text, value[:_MOST_LISTED])) + rest
