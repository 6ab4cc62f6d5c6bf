"""The keys of `kind: research` in a campaign file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, NonNegativeInt, model_validator

from branchwork.config.base import Frozen
from branchwork.config.units import Duration, Size
from branchwork.errors import UserError
from branchwork.llm import Model


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class ResearchOptions(Frozen):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    task: str = Field(description="A file that states the aim in words.")
    edit: _Names = Field(min_length=1, description="The files, folders or globs that the model may change.")
    run: tuple[str, ...] = Field(min_length=1, description="A program that obeys the `command` contract.")
    judge: tuple[str, ...] | None = Field(None, min_length=1, description="Scores what `run` has written.")
    hidden: _Names = Field((), description="Fields of an item that only train and the judge see.")
    private: _Names = Field((), description="Files, folders or globs that only the judge sees.")
    own_test: bool = Field(False, description="Whether it holds test data of its own, apart from `data`.")

    llm: Model = Model()
    knowledge: str | None = Field(None, description="A file of notes, shown for the first hypothesis only.")
    show: _Names | None = Field(None, description="Read-only files in the prompt; by default those in `run`.")
    show_items: NonNegativeInt = Field(2, description="Training items in the prompt.")
    prompts: dict[str, str] = Field({}, description="Your own templates for propose, repair or lesson.")
    tries: int = Field(3, gt=0, description="Replies that are asked for until one can be applied.")
    repairs: NonNegativeInt = Field(2, description="How often a crash goes back to the model.")
    trial: NonNegativeInt = Field(32, description="Training items on which a candidate is tried first.")
    lessons: bool = Field(True, description="Whether the model draws a lesson from each score.")

    sandbox: Literal["auto", "bubblewrap", "docker", "none"] = "auto"
    sandbox_image: str | None = Field(None, description="For Docker; by default Branchwork's own image.")
    mounts: _Names = Field((), description="More paths of the machine that the sandbox may read.")
    timeout: Duration = Field("10m", description="For each run of the candidate, and of the judge.")
    memory: Size | None = Field(None, description="For the same; by default half of the machine's.")

    @model_validator(mode="after")
    def _hides_only_for_a_judge(self) -> Self:
        if self.hidden and not self.judge:
            raise UserError("hidden needs a judge, since `run` cannot score what it does not see")
        return self
