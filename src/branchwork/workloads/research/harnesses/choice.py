"""Which harness a campaign's keys ask for."""

from collections.abc import Iterable
from pathlib import Path

from branchwork.workloads.protocol import TrainRequest
from branchwork.workloads.research.code import Code
from branchwork.workloads.research.competition.harness import CompetitionHarness
from branchwork.workloads.research.competition.project import CompetitionProject
from branchwork.workloads.research.harnesses.contract import ContractHarness
from branchwork.workloads.research.harnesses.evaluator import EvaluatorHarness
from branchwork.workloads.research.harnesses.harness import Harness, Trained
from branchwork.workloads.research.harnesses.program_kinds import evaluator_in, may_be_a_plain_script
from branchwork.workloads.research.harnesses.script import ScriptHarness
from branchwork.workloads.research.harnesses.self_scored import refuse_keys, stopping_if_first
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project


def project_of(options: ResearchOptions, folder: Path, private: Iterable[str | Path]) -> Project:
    return (CompetitionProject if options.competition else Project)(options, folder, private)


def harness_of(options: ResearchOptions, project: Project) -> Harness:
    if options.competition:
        return CompetitionHarness(options, project)
    if evaluator := evaluator_in(options, project):
        return EvaluatorHarness(options, project, *evaluator)
    if options.metric:
        return ScriptHarness(options, project)
    refuse_keys(options, {("score", "test", "test_metric"): "without `metric`, the name of a script's score"})
    return (_UnsureContract if may_be_a_plain_script(options, project) else ContractHarness)(options, project)


class _UnsureContract(ContractHarness):
    """For a program whose source does not show the contract, so that only running it can tell."""

    def train(self, code: Code, request: TrainRequest, model: Path) -> Trained:
        advice = (
            "It was run as a program that follows the `command` contract. If it is a plain script, name the "
            "score that it prints or writes as workload.metric, as in `metric: val_acc`."
        )
        with stopping_if_first(request, advice):
            return super().train(code, request, model)
