"""Which harness a campaign's keys ask for."""

from branchwork.workloads.research.contract import ContractHarness
from branchwork.workloads.research.evaluator import EvaluatorHarness
from branchwork.workloads.research.harness import Harness
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.program_kinds import evaluator_in
from branchwork.workloads.research.project import Project


def harness_of(options: ResearchOptions, project: Project) -> Harness:
    if evaluator := evaluator_in(options, project):
        return EvaluatorHarness(options, project, *evaluator)
    return ContractHarness(options, project)
