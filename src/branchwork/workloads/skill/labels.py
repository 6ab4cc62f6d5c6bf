"""For tasks whose answers are labels: a line `LABEL: description` in the skill for each label."""

import re
from collections import Counter
from collections.abc import Iterable

from branchwork.workloads.skill.document import Edit


class _LineEdit(Edit):
    """Its target starts a line, so that `top_up: ...` is not found within `pending_top_up: ...`."""

    def find_target(self, body: str) -> int:
        return f"\n{body}".find(f"\n{self.target}")


def choose_labels(body: str, labels: Iterable[str], missed: Iterable[str], most: int) -> list[str]:
    """The labels to describe: first those that have no line, then those whose items failed most often.

    A label without a line is chosen even if none of its items failed, as they would go to the described ones.
    """
    misses = Counter(missed)
    wanted = {label for label in labels if misses[label] or not _line(body, label)}
    return sorted(sorted(wanted, key=lambda label: (bool(_line(body, label)), -misses[label], label))[:most])


def describing(body: str, label: str, description: str) -> Edit:
    """Replaces the label's line, or adds one."""
    line = _line(body, label)
    return _LineEdit(op="replace" if line else "append", target=line, content=f"{label}: {description}")


def _line(body: str, label: str) -> str:
    found = re.search(rf"^{re.escape(label)}: .+", body, re.MULTILINE)
    return found[0].rstrip() if found else ""
