"""From a campaign file's `workload` to the object that it names."""

from pathlib import Path

from branchwork.config.campaign import WorkloadSpec
from branchwork.config.plugins import build, find_class
from branchwork.workloads.command import Command
from branchwork.workloads.protocol import Workload

BUILT_IN = {
    "command": "branchwork.workloads.command:Command",
    "metabbo": "branchwork.workloads.metabbo:MetaBBO",
    "grpo": "branchwork.workloads.grpo:GRPO",
}


def build_workload(spec: WorkloadSpec, folder: Path | None) -> Workload | Command:
    cls = find_class(spec.kind, BUILT_IN, folder, "workload")
    workload: Workload | Command = build(
        cls, spec, "workload", () if cls is Command else ("train", "evaluate")
    )
    return workload
