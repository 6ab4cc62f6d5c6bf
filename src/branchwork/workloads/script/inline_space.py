"""The space of `branchwork tune`, written into the command itself: `--lr 'log(1e-4,1e-1)'`."""

import json
import re
from collections.abc import Sequence
from typing import Any

from branchwork.errors import UserError

_FORMS: dict[str, dict[str, object]] = {
    "uniform": {},
    "log": {"log": True},
    "int": {"type": "int"},
    "logint": {"type": "int", "log": True},
}
_RANGE = re.compile(rf"(?P<prefix>[^=]+=)?(?P<form>{'|'.join(_FORMS)}|choice)\((?P<values>.*)\)")
HELP = "uniform(LOW,HIGH[,STEP]), log(LOW,HIGH), int(LOW,HIGH[,STEP]), logint(LOW,HIGH) or choice(A,B,...)"


def split_command(command: Sequence[str]) -> tuple[list[str], dict[str, dict[str, Any]]]:
    """The command with a placeholder for each range, and the space. A range is named after its option.

    Raises:
        UserError: There is no range, or one is not written as `HELP` says.
    """
    run, space = [], {}
    for position, (before, argument) in enumerate(zip(("", *command), command, strict=False)):
        if not (found := _RANGE.fullmatch(argument.strip())):
            run.append(argument)
            continue
        prefix = found["prefix"] or ""
        option = prefix or (before if re.fullmatch(r"--?[A-Za-z][^=]*", before) else f"argument{position}")
        name = option.strip("-+=")
        name = f"{name}{position}" if name in space else name
        space[name] = _dimension(
            found["form"], [value.strip() for value in found["values"].split(",")], argument
        )
        run.append(f"{prefix}{{{name}}}")
    if not space:
        raise UserError(f"the command has nothing to tune; in place of a value, write in quotes {HELP}")
    return run, space


def named_ranges(written: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The space whose parameters are each written as `NAME=RANGE`. Raises a UserError for any other form."""
    space = {}
    for each in written:
        if not (found := _RANGE.fullmatch(each.strip())) or not found["prefix"]:
            raise UserError(f"write {each!r:.60} as NAME=RANGE, where a range is {HELP}")
        if (name := found["prefix"][:-1].strip()) in space:
            raise UserError(f"{name} is given twice")
        space[name] = _dimension(found["form"], [value.strip() for value in found["values"].split(",")], each)
    return space


def _dimension(form: str, values: list[str], written: str) -> dict[str, Any]:
    if form == "choice":
        return {"choices": [_choice(value) for value in values]}
    try:
        low, high, *step = (
            int(value) if form.endswith("int") and value.isdecimal() else float(value) for value in values
        )
        return {
            "low": low,
            "high": high,
            **dict(zip(["step"] if step else [], step, strict=True)),
            **_FORMS[form],
        }
    except ValueError:
        raise UserError(f"{written} is not a range; write {HELP}") from None


def _choice(text: str) -> Any:
    """A number if it would reach the script spelled as it was written, or as the same float."""
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d*[1-9]|\.0)?(e[-+]?\d{1,2})?", text):
        return json.loads(text)
    return text.strip("'\"")
