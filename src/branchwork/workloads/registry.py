"""From a campaign file's `workload` to the object that it names."""

from pathlib import Path

from branchwork.config.campaign import WorkloadSpec
from branchwork.config.plugins import build, find_class
from branchwork.config.settings import STEPS, StepName
from branchwork.workloads.command import Command
from branchwork.workloads.protocol import Workload

BUILT_IN = {
    "command": "branchwork.workloads.command:Command",
    "script": "branchwork.workloads.script.workload:Script",
    "function": "branchwork.workloads.function:Function",
    "metabbo": "branchwork.workloads.metabbo:MetaBBO",
    "pilot": "branchwork.workloads.pilot:PilotTraining",
    "research": "branchwork.workloads.research.workload:Research",
    "skill": "branchwork.workloads.skill.workload:Skill",
    "grpo": "branchwork.workloads.grpo:GRPO",
}
_STAGE_LISTS: tuple[tuple[StepName, ...], ...] = (("train",), ("propose", "train"), ("propose", *STEPS))


def build_workload(spec: WorkloadSpec, folder: Path | None) -> Workload | Command:
    cls = find_class(spec.kind, BUILT_IN, folder, "workload")
    workload: Workload | Command = build(cls, spec, "workload", () if cls is Command else stages_of(cls))
    return workload


def stages_of(workload: object) -> tuple[StepName, ...]:
    """The stages that a workload or its class names, or else train and evaluate."""
    named = getattr(workload, "stages", None)
    return next((known for known in _STAGE_LISTS if isinstance(named, tuple) and named == known), STEPS)
