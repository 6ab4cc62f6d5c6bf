"""Teach a language or vision-language model a grid puzzle, through multi-turn rollouts and GRPO."""

from typing import TYPE_CHECKING

from branchwork._lazy import lazy_exports

if TYPE_CHECKING:
    from branchwork.grpo.evaluation import evaluate
    from branchwork.grpo.logs import Trajectory, read_metrics, read_trajectories
    from branchwork.grpo.puzzles.items import Generator, read_xsb
    from branchwork.grpo.puzzles.protocol import Puzzle
    from branchwork.grpo.puzzles.solver import search
    from branchwork.grpo.recipe import Recipe
    from branchwork.grpo.training import train

__all__ = [
    "Generator",
    "Puzzle",
    "Recipe",
    "Trajectory",
    "evaluate",
    "read_metrics",
    "read_trajectories",
    "read_xsb",
    "search",
    "train",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Generator": "puzzles.items",
        "Puzzle": "puzzles.protocol",
        "Recipe": "recipe",
        "Trajectory": "logs",
        "evaluate": "evaluation",
        "read_metrics": "logs",
        "read_trajectories": "logs",
        "read_xsb": "puzzles.items",
        "search": "puzzles.solver",
        "train": "training",
    },
)
