"""The keys under `workload.competition`. All but the folder are for what its files leave in doubt."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from branchwork.config.data import ReadOptions


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]


class CompetitionOptions(ReadOptions):
    """A bare text names the folder."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    folder: str = Field(description="The competition as it was downloaded.")
    train: str | None = Field(None, description="The table of labelled rows, within the folder.")
    labels: str | None = Field(None, description="The table of labels, if the training table has none.")
    test: str | None = Field(None, description="The table of rows to predict.")
    sample: str | None = Field(None, description="The sample submission.")
    target: Names = Field((), description="The columns of the training table that are to be predicted.")
    group: str | None = Field(None, description="Rows that share this column are held back together.")
    order: str | None = Field(None, description="A column of dates or numbers; the latest are held back.")
    folds: int | None = Field(None, ge=1, description="By default 5 for a small table, and else 1.")
    decimal: Literal["point", "comma"] | None = Field(None, description="The mark in 1.5 or 1,5.")
    include: Names = Field((), description="Patterns of other files that hold no label, to give unchecked.")

    @model_validator(mode="before")
    @classmethod
    def _from_a_folder(cls, data: Any) -> Any:
        return {"folder": data} if isinstance(data, str | int) else data
