"""The built-in suites. Each imports its functions on first use, so that checking a request loads no torch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from branchwork.metabbo.problems.key import ProblemKey
from branchwork.metabbo.suites.protocol import Suite

if TYPE_CHECKING:
    from branchwork.metabbo.measures.protocol import Measure
    from branchwork.metabbo.problems.protocol import Problem

NICHING_DIMS = (1, 1, 1, 2, 2, 2, 2, 3, 3, 2, 2, 2, 2, 3, 3, 5, 5, 10, 10, 20)
_MOST_VARIABLES = 1000


class BbobSuite(Suite):
    functions: Sequence[int] = range(1, 25)

    def dims(self, function: int, objectives: int) -> Sequence[int]:
        return range(2, 41)

    def training_functions(self) -> Sequence[int]:
        return (1, 2, 3, 5, 15, 16, 17, 21)

    def problem(self, item: ProblemKey) -> "Problem":
        from branchwork.metabbo.problems.bbob import Bbob

        return Bbob(item)


class NoisySuite(BbobSuite):
    functions = range(101, 131)

    def training_functions(self) -> Sequence[int]:
        return (101, 105, 115, 116, 117, 119, 120, 125)

    def problem(self, item: ProblemKey) -> "Problem":
        from branchwork.metabbo.suites.noisy import noisy_problem

        return noisy_problem(item.function, item.instance, item.dim)


class LargeScaleSuite(BbobSuite):
    def dims(self, function: int, objectives: int) -> Sequence[int]:
        return (20, 40, 80, 160, 320, 640)

    def default_dim(self, function: int, objectives: int) -> int:
        return 80

    def problem(self, item: ProblemKey) -> "Problem":
        from branchwork.metabbo.suites.largescale import largescale_problem

        return largescale_problem(item.function, item.instance, item.dim)


class ZdtSuite(Suite):
    functions = (1, 2, 3, 4, 6)  # the fifth is on bit strings
    instances = (1,)
    objectives = (2,)

    def dims(self, function: int, objectives: int) -> Sequence[int]:
        return range(2, _MOST_VARIABLES + 1)

    def default_dim(self, function: int, objectives: int) -> int:
        return 30 if function <= 3 else 10

    def problem(self, item: ProblemKey) -> "Problem":
        from branchwork.metabbo.suites.zdt import zdt_problem

        return zdt_problem(item.function, item.dim)


class DtlzSuite(Suite):
    functions = range(1, 8)
    instances = (1,)
    objectives = range(2, 11)

    def dims(self, function: int, objectives: int) -> Sequence[int]:
        return range(objectives, _MOST_VARIABLES + 1)

    def default_dim(self, function: int, objectives: int) -> int:
        return objectives - 1 + {1: 5, 7: 20}.get(function, 10)

    def default_objectives(self) -> int:
        return 3

    def problem(self, item: ProblemKey) -> "Problem":
        from branchwork.metabbo.suites.dtlz import dtlz_problem

        return dtlz_problem(item.function, item.dim, item.objectives)


def _wfg_position_variables(objectives: int) -> int:
    """WFG's k: the variables that move a point along the front. The others set its distance from it."""
    return max(4, 2 * (objectives - 1))


class WfgSuite(Suite):
    functions = range(1, 10)
    instances = (1,)
    objectives = range(2, 11)

    def dims(self, function: int, objectives: int) -> Sequence[int]:
        step = 2 if function in (2, 3) else 1  # these two take their distance variables in pairs
        return range(_wfg_position_variables(objectives) + step, _MOST_VARIABLES + 1, step)

    def default_dim(self, function: int, objectives: int) -> int:
        return _wfg_position_variables(objectives) + 20

    def default_objectives(self) -> int:
        return 3

    def problem(self, item: ProblemKey) -> "Problem":
        from branchwork.metabbo.suites.wfg import wfg_problem

        return wfg_problem(item.function, item.dim, item.objectives, _wfg_position_variables(item.objectives))


class NichingSuite(Suite):
    functions = range(1, 21)
    instances = (1,)

    def dims(self, function: int, objectives: int) -> Sequence[int]:
        return (NICHING_DIMS[function - 1],)

    def training_functions(self) -> Sequence[int]:
        return (1, 2, 3, 4, 5, 6, 7, 10, 11, 12)

    def problem(self, item: ProblemKey) -> "Problem":
        from branchwork.metabbo.suites.niching import niching_problem

        return niching_problem(item.function, item.dim)


class MultitaskSuite(Suite):
    functions = range(1, 20)

    def dims(self, function: int, objectives: int) -> Sequence[int]:
        return range(2, 101)

    def default_dim(self, function: int, objectives: int) -> int:
        return 50

    def tasks(self, function: int) -> int:
        return 2 if function <= 9 else 50

    def training_functions(self) -> Sequence[int]:
        return (1, 5, 9)  # one pair for each degree of overlap

    def problem(self, item: ProblemKey) -> "Problem":
        from branchwork.metabbo.suites.multitask import multitask_problem

        return multitask_problem(item.function, item.instance, item.dim)


class UavSuite(Suite):
    functions = range(1, 57)

    def dims(self, function: int, objectives: int) -> Sequence[int]:
        return range(6, 301, 3)

    def default_dim(self, function: int, objectives: int) -> int:
        return 30

    def training_functions(self) -> Sequence[int]:
        return range(1, 57, 4)

    def problem(self, item: ProblemKey) -> "Problem":
        from branchwork.metabbo.suites.uav import uav_problem

        return uav_problem(item.function, item.instance, item.dim)

    def measure(self, problems: Sequence["Problem"], device: str) -> "Measure":
        from branchwork.metabbo.measures.cost import PathCost

        return PathCost(problems)
