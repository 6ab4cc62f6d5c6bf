"""The keys of `kind: research` in a campaign file."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, model_validator

from branchwork.config.base import Frozen
from branchwork.config.units import Duration, Size
from branchwork.errors import UserError
from branchwork.llm import Model
from branchwork.workloads.research.competition.options import CompetitionOptions, Names


class ResearchOptions(Frozen):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    competition: CompetitionOptions | None = Field(None, description="A downloaded competition's folder.")
    task: str | None = Field(None, description="A file that states the aim in words.")
    edit: Names = Field((), description="The files, folders or globs that the model may change.")
    run: Names = Field((), description="A script, an OpenEvolve evaluator, or a `command`'s program.")
    metric: str | None = Field(None, description="For a script or an evaluator: the name of its score.")
    score: str | None = Field(
        None, description="A competition's metric or module:function. For a script: last, best or mean:N."
    )
    test: tuple[str, ...] = Field((), description="For a script: the command of the final test.")
    test_metric: str | None = Field(
        None, description="The name of that command's score; by default `metric`."
    )
    judge: tuple[str, ...] | None = Field(None, min_length=1, description="Scores what `run` has written.")
    hidden: Names = Field((), description="Fields of an item that only train and the judge see.")
    private: Names = Field((), description="Files, folders or globs that only the judge sees.")
    own_test: bool = Field(False, description="Whether it holds test data of its own, apart from `data`.")

    llm: Model = Model()
    knowledge: str | None = Field(None, description="A file of notes for the model.")
    show: Names | None = Field(None, description="Read-only files in the prompt; by default those in `run`.")
    show_items: NonNegativeInt = Field(2, description="Training items in the prompt.")
    prompts: dict[str, str] = Field({}, description="Your own templates for propose, repair or lesson.")
    tries: int = Field(3, gt=0, description="Replies that are asked for until one can be applied.")
    repairs: NonNegativeInt = Field(2, description="How often a crash goes back to the model.")
    trial: NonNegativeInt = Field(32, description="Training items on which a candidate is tried first.")
    lessons: bool = Field(True, description="Whether the model draws a lesson from each score.")

    sandbox: Literal["auto", "bubblewrap", "docker", "none"] = "auto"
    sandbox_image: str | None = Field(None, description="For Docker; by default Branchwork's own image.")
    mounts: Names = Field((), description="More paths of the machine that the sandbox may read.")
    timeout: Duration = Field("10m", description="For each run of the candidate, and of the judge.")
    memory: Size | None = Field(None, description="For the same; by default half of the machine's.")
    disk: Size = Field("10GB", description="What one run of the candidate may write.")

    @model_validator(mode="after")
    def _names_what_to_run(self) -> Self:
        if not self.competition and (missing := [k for k in ("task", "edit", "run") if not getattr(self, k)]):
            raise UserError(
                f"give competition and score, or else task, edit and run; {missing[0]} is missing"
            )
        return self

    @model_validator(mode="after")
    def _hides_only_for_a_judge(self) -> Self:
        if self.hidden and not self.judge:
            raise UserError("hidden needs a judge, since `run` cannot score what it does not see")
        return self
