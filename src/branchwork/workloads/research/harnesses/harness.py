"""What the research loop needs of each way to run and score code: a contract, a script or a competition."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from branchwork.config.campaign import Campaign
from branchwork.errors import UserError
from branchwork.llm.prompts import read_text
from branchwork.workloads.plan import Plan
from branchwork.workloads.protocol import EvaluateRequest, Evaluation, ProposeRequest, TrainRequest
from branchwork.workloads.research.code import Code
from branchwork.workloads.research.options import ResearchOptions
from branchwork.workloads.research.project import Project


@dataclass(frozen=True, kw_only=True)
class Trained:
    """What training one version gave. The model may be shown all of it but `scores`."""

    scores: Sequence[float] = ()
    """On validation. Empty if the plan has an evaluate stage for that."""
    metrics: dict[str, float] = field(default_factory=dict)
    output: str = ""
    """What the code printed."""
    seconds: float = 0
    """The longest of its runs, each of which must keep `timeout`."""
    feedback: str = ""
    """What a judge or an evaluator said of it."""
    trial_scores: Sequence[float] = ()
    """On the training items that `trial_items` picks."""


class Harness(ABC):
    """Built anew in each stage, and for the plan. Building it reads nothing."""

    parts: tuple[str, ...] = ()
    """If any, the model is asked to improve one of these at a time."""

    def __init__(self, options: ResearchOptions, project: Project) -> None:
        self.options, self.project = options, project

    @property
    def original(self) -> Code:
        """The code of the first experiment."""
        return self.project.original

    @property
    def starts_from_nothing(self) -> bool:
        """Whether `original` only shows the format, so that the model's first ideas are whole drafts."""
        return False

    @property
    def command(self) -> tuple[str, ...]:
        """What runs in the sandbox."""
        return self.options.run

    @property
    def task(self) -> str:
        """The aim in words. Raises a UserError if its file is missing or empty."""
        if not (name := self.options.task):
            return ""
        if not (text := read_text(self.project.folder / name, "workload.task").strip()):
            raise UserError(f"workload.task: {name} is empty; state the aim in it")
        return text

    def may_create(self, name: str) -> bool:
        """Whether the model may add a file of that name."""
        return self.project.may_create(name)

    def combine(self, request: ProposeRequest) -> tuple[str, Code] | None:
        """A hypothesis and its code, for an experiment that needs no model to write them."""
        return None

    @abstractmethod
    def complete(self, plan: Plan, campaign: Campaign) -> Plan:
        """`plan` with its stages, what it tests on, and its checks. Raises a UserError for a wrong option."""

    @abstractmethod
    def describe(self, request: ProposeRequest | TrainRequest) -> str:
        """For the model, in Markdown: how the code is run, what it is given, and how it is scored."""

    @abstractmethod
    def train(self, code: Code, request: TrainRequest, model: Path) -> Trained:
        """Run the code, and fill the folder `model` with what is to be kept of that.

        Raises:
            Crash: The code has failed. The model may be shown why.
        """

    @abstractmethod
    def evaluate(self, code: Code, request: EvaluateRequest, model: Path) -> Evaluation:
        """Score the code, with what its training left in `model`. Raises Crash."""
