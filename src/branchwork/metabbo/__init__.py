"""Learned black-box optimizers: COCO's problems, batched optimizers, a vector environment and a bench."""

from typing import TYPE_CHECKING

from branchwork._lazy import lazy_exports

if TYPE_CHECKING:
    from branchwork.metabbo.bench.fanout import run_bench
    from branchwork.metabbo.bench.request import BenchRequest
    from branchwork.metabbo.bench.summary import summarise
    from branchwork.metabbo.contenders import optimizer
    from branchwork.metabbo.env import OptimizerEnv
    from branchwork.metabbo.learned.distributions import Categorical, Gaussian
    from branchwork.metabbo.learned.protocol import Decision, Learnable
    from branchwork.metabbo.minimizer import minimize
    from branchwork.metabbo.optimizers.protocol import Arena, Optimizer
    from branchwork.metabbo.problems.custom import from_function, from_ioh
    from branchwork.metabbo.problems.protocol import Problem
    from branchwork.metabbo.problems.suite import bbob
    from branchwork.metabbo.runs import run

__all__ = [
    "Arena",
    "BenchRequest",
    "Categorical",
    "Decision",
    "Gaussian",
    "Learnable",
    "Optimizer",
    "OptimizerEnv",
    "Problem",
    "bbob",
    "from_function",
    "from_ioh",
    "minimize",
    "optimizer",
    "run",
    "run_bench",
    "summarise",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Arena": "optimizers.protocol",
        "BenchRequest": "bench.request",
        "Categorical": "learned.distributions",
        "Decision": "learned.protocol",
        "Gaussian": "learned.distributions",
        "Learnable": "learned.protocol",
        "Optimizer": "optimizers.protocol",
        "OptimizerEnv": "env",
        "Problem": "problems.protocol",
        "bbob": "problems.suite",
        "from_function": "problems.custom",
        "from_ioh": "problems.custom",
        "minimize": "minimizer",
        "optimizer": "contenders",
        "run": "runs",
        "run_bench": "bench.fanout",
        "summarise": "bench.summary",
    },
)
