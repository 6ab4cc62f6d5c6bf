from .bench.fanout import run_bench
from .bench.request import BenchRequest
from .bench.summary import summarise
from .contenders import optimizer
from .env import OptimizerEnv
from .items import Item
from .learned.distributions import ActionValues, Categorical, Exact, Gaussian
from .learned.protocol import Decision, Learnable
from .measures.protocol import Measure
from .minimizer import Minimizer, Minimum, minimize
from .optimizers.protocol import Arena, Optimizer
from .problems.custom import from_function, from_ioh
from .problems.protocol import Problem
from .runs import run
from .suites.lookup import bbob, problem
from .suites.protocol import Suite
from .training.learner import Learner

__all__ = [
    "ActionValues",
    "Arena",
    "BenchRequest",
    "Categorical",
    "Decision",
    "Exact",
    "Gaussian",
    "Item",
    "Learnable",
    "Learner",
    "Measure",
    "Minimizer",
    "Minimum",
    "Optimizer",
    "OptimizerEnv",
    "Problem",
    "Suite",
    "bbob",
    "from_function",
    "from_ioh",
    "minimize",
    "optimizer",
    "problem",
    "run",
    "run_bench",
    "summarise",
]
