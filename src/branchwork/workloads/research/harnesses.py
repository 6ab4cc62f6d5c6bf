"""Which harness a campaign's keys ask for."""

from branchwork.workloads.research.contract import ContractHarness
from branchwork.workloads.research.harness import Harness
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project


def harness_of(options: ResearchOptions, project: Project) -> Harness:
    return ContractHarness(options, project)
