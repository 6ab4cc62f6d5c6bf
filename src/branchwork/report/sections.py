"""The section of the report that belongs to a kind of workload."""

from importlib import import_module
from typing import NamedTuple

from branchwork.report.parts.artifacts import Artifacts
from branchwork.search.history import History


class WorkloadSection(NamedTuple):
    """For the kind `KIND`, `parts/KIND.py` gathers the data and `templates/KIND.html` lays it out.

    The module is imported only for campaigns of that kind. A section that comes out blank is left out.
    """

    title: str
    variable: str
    """The template's name for what the module's `VARIABLE_of(history, artifacts)` returns."""


WORKLOAD_SECTIONS = {
    "metabbo": WorkloadSection("Optimizer", "optimizer"),
    "research": WorkloadSection("Hypotheses", "story"),
    "skill": WorkloadSection("Edits", "steps"),
    "grpo": WorkloadSection("Training and rollouts", "player"),
}


def workload_data(history: History, artifacts: Artifacts) -> dict[str, object]:
    """The variable that the section of the campaign's workload needs, if there is such a section."""
    kind = history.campaign.workload.kind
    if (section := WORKLOAD_SECTIONS.get(kind)) is None:
        return {}
    gather = getattr(import_module(f"{__package__}.parts.{kind}"), f"{section.variable}_of")
    return {section.variable: gather(history, artifacts)}
