"""The campaign file as models. The descriptions feed the JSON Schema and the Prefect UI's forms."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from branchwork.config.base import Frozen, checked_by
from branchwork.config.ratio import parse_ratio
from branchwork.config.space import Space
from branchwork.config.units import Duration, Size
from branchwork.errors import UserError


def check_name(name: str) -> str:
    """A campaign's name is part of store keys, so it is kept plain."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name):
        raise UserError(f"{name!r:.110} is not a campaign name: use up to 100 letters, digits, - and _")
    return name


Goal = Literal["maximize", "minimize"]
Count = Annotated[int, Field(gt=0, strict=True)]


class Data(Frozen):
    """A data set to split, or a folder that is already split."""

    path: str | None = Field(None, description="A file, a folder of shards or an s3:// URL.")
    split_dir: str | None = Field(None, description="A folder that holds train/, val/ and test/.")
    ratio: Annotated[str, BeforeValidator(checked_by(parse_ratio))] = Field(
        "2:1:7", description="The shares of train, val and test."
    )
    seed: int = Field(42, description="Seeds the split alone, so campaigns on one file share it.")
    by: Literal["shuffle", "hash"] = Field("shuffle", description="With hash, new rows move no old ones.")
    group: str | None = Field(None, description="Items that share this field land in one split.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.split_dir is None):
            raise UserError("give either path or split_dir")
        if self.split_dir and (self.ratio, self.seed, self.by) != ("2:1:7", 42, "shuffle"):
            raise UserError("split_dir is already split, so ratio, seed and by do not apply")
        return self


class Plugin(Frozen):
    """A built-in name or `module:Class`. Keys beyond the declared ones are that class's options."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    kind: str = Field(description="A built-in name, or module:Class.")

    @model_validator(mode="before")
    @classmethod
    def _from_bare_kind(cls, data: Any) -> Any:
        return {"kind": data} if isinstance(data, str) else data

    @property
    def options(self) -> dict[str, JsonValue]:
        return dict(self.__pydantic_extra__)


class WorkloadSpec(Plugin):
    """What is trained and scored: command, metabbo, grpo or module:Class."""

    env: tuple[str, ...] = Field((), description="Names of variables to forward to a container or cluster.")
    image: str | None = Field(None, description="Your own image, for a command on the docker executor.")


class Search(Frozen):
    """How the traces grow and merge."""

    traces: Count = Field(3, description="How many lines of experiments grow side by side.")
    parallel: Count | None = Field(None, description="Experiments in flight; by default as many as fit.")
    scheduler: Plugin = Field(
        Plugin(kind="round-robin"), description="round-robin, softmax, ucb, random or module:Class."
    )
    merge: float = Field(0.2, ge=0, lt=1, description="The last share of the budget, spent on merges.")
    inherit: bool = Field(True, description="Whether a child starts from its parent's checkpoint.")
    confidence: float | None = Field(
        None, ge=0.5, lt=1, description="How sure the gate must be of a gain, such as 0.9."
    )

    @property
    def merge_share(self) -> float:
        """Without inheritance there are no checkpoints to merge."""
        return self.merge if self.inherit else 0.0


class Budget(Frozen):
    """When the search ends: at whichever limit comes first."""

    experiments: Count | None = Field(None, description="The total number of experiments.")
    time: Duration | None = Field(None, description="Running time after which none starts, such as 1h30m.")

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.experiments is None and self.time is None:
            raise UserError("give experiments, time or both")
        return self


class StepResources(Frozen):
    """One reservation, which covers the step and all of its children."""

    cpus: float = Field(1, ge=0.01, description="Cores; a fraction lets steps share one.")
    gpus: float = Field(0, ge=0, description="GPUs; a fraction lets steps share one.")
    memory: Size | None = Field(None, description="The step fails above this, such as 4GB.")
    timeout: Duration | None = Field(None, description="The step fails after this, such as 20m.")

    @model_validator(mode="after")
    def _whole_above_one(self) -> Self:
        for name, amount in (("cpus", self.cpus), ("gpus", self.gpus)):
            if amount > 1 and amount != int(amount):
                raise UserError(f"{name} above 1 must be whole, not {amount:g}")
        return self


class Resources(Frozen):
    """What each step may use."""

    train: StepResources = StepResources()
    evaluate: StepResources = StepResources()


class Campaign(Frozen):
    """What to train, on which data, with which settings open to search, and for how long."""

    name: Annotated[str, AfterValidator(check_name)] = Field(description="Letters, digits, - and _.")
    seed: int = Field(0, description="Every other seed derives from this one.")
    data: Data | None = None
    workload: WorkloadSpec
    goal: Goal = "maximize"
    space: Space = Field({}, description="The parameters open to search.")
    agent: Plugin = Field(
        Plugin(kind="sobol"), description="random, sobol, sequential, gp, tpe or module:Class."
    )
    observers: tuple[Plugin, ...] = Field((), description="Agents that only report: cluster, decomposition.")
    async_agent: Plugin | None = Field(
        None, description="An agent outside the campaign's process, started by each record's event."
    )
    search: Search = Search()
    budget: Budget
    resources: Resources = Resources()

    def with_experiments(self, total: int) -> Self:
        if total < 1:
            raise UserError(f"the budget of experiments must be 1 or more, not {total}")
        return self.replace(budget=self.budget.replace(experiments=total))
