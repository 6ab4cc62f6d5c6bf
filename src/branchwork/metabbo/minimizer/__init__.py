"""The best optimizer here, on one function of your own. With the default one, this loads no torch."""

from branchwork.metabbo.minimizer.ask_tell import Minimizer
from branchwork.metabbo.minimizer.loop import minimize
from branchwork.metabbo.minimizer.result import Minimum

__all__ = ["Minimizer", "Minimum", "minimize"]
