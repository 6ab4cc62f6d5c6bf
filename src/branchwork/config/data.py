"""The `data` section of a campaign file."""

import io
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from branchwork.config.base import Frozen, checked_by
from branchwork.config.ratio import parse_ratio
from branchwork.errors import UserError

DEFAULT_RATIO = "2:1:7"
DEFAULT_VAL_SHARE = 0.2

Method = Literal["shuffle", "hash", "order"]
Overlap = Literal["refuse", "keep", "drop"]
Quoting = Literal["csv", "none"]


def _known_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except LookupError:
        raise UserError(f"{name!r} is not a text encoding; use a name such as cp1252 or utf-16") from None
    return name


def _one_character(text: str) -> str:
    separator = "\t" if text in ("tab", "\\t") else text
    if len(separator) != 1 or separator in '"\r\n':
        raise UserError(f"{text!r} is not a separator; give one character, or the word tab")
    return separator


def _number_as_name(value: Any) -> Any:
    """YAML reads a column or sheet named 2023 as a number."""
    return str(value) if type(value) is int else value


def _yes_or_no(value: Any) -> Any:
    return ("csv" if value else "none") if isinstance(value, bool) else value


_Name = Annotated[str, BeforeValidator(_number_as_name)]


class ReadOptions(Frozen):
    """What a data file does not say about itself. An option that is None is found from the file."""

    header: bool | None = Field(None, description="Whether a table's first row names its columns.")
    columns: tuple[_Name, ...] | None = Field(None, min_length=1, description="Names for a table's columns.")
    skip_rows: int = Field(0, ge=0, description="Lines above a table to leave out, such as a title.")
    quoting: Annotated[Quoting, BeforeValidator(_yes_or_no)] | None = Field(
        None, description="csv if quotes enclose cells, none if they are part of the text."
    )
    separator: Annotated[str, AfterValidator(_one_character)] | None = Field(
        None, description="The character between a table's cells."
    )
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = Field(
        None, description="Of text that is not UTF-8, such as cp1252."
    )
    sheet: _Name | None = Field(None, description="The sheet to read from a workbook that has several.")


class SplitOptions(ReadOptions):
    """How to read a data set and divide it."""

    ratio: Annotated[str, BeforeValidator(checked_by(parse_ratio))] = Field(
        DEFAULT_RATIO, description="The shares of train, val and test. 8:2:0 has no test."
    )
    seed: int = Field(42, description="Seeds the split alone, so campaigns on one file share it.")
    by: Method = Field(
        "shuffle", description="With hash, new rows move no old ones. With order, the latest go to test."
    )
    order: _Name | None = Field(None, description="For by: order, the field that holds a date or a number.")
    group: _Name | None = Field(None, description="Items that share this field land in one split.")
    stratify: _Name | None = Field(
        None, description="Each value of this field keeps its share in each split."
    )
    val_share: float = Field(
        DEFAULT_VAL_SHARE, gt=0, lt=1, description="For a split_dir with no val: the share cut from train."
    )
    overlap: Overlap = Field("refuse", description="For a split_dir: what to do with items in two splits.")

    @model_validator(mode="after")
    def _one_method(self) -> Self:
        if (self.by == "order") != (self.order is not None):
            raise UserError("by: order and order: FIELD go together; give both or neither")
        if self.stratify is not None and self.by != "shuffle":
            raise UserError(f"stratify works with by: shuffle only, not with by: {self.by}")
        return self


class Data(SplitOptions):
    """A data set to split, or a folder that is already split."""

    path: str | None = Field(None, description="A file, a folder of shards or an s3:// URL.")
    split_dir: str | None = Field(None, description="A folder that holds train/, val/ and test/.")
    data_dir: str | None = Field(
        None, description="The folder of the files that items name. By default, the data's own folder."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.split_dir is None):
            raise UserError("give either path or split_dir")
        if self.split_dir and self.ratio != DEFAULT_RATIO:
            raise UserError(
                "split_dir is already split, so ratio does not apply; if it has no val, set val_share"
            )
        if self.path and (self.val_share, self.overlap) != (DEFAULT_VAL_SHARE, "refuse"):
            raise UserError("val_share and overlap apply to a split_dir only")
        return self
