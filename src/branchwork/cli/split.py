"""`branchwork split`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from branchwork.errors import UserError


def split(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A JSON, JSON Lines, CSV, TSV, Parquet or Excel file, a folder of shards, "
            "or a folder that is already split; on disk or s3://.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")],
    ratio: Annotated[
        str | None, typer.Option(help="Shares of train, val and test.", show_default="2:1:7")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the shuffle or hash.", show_default="42")] = None,
    by: Annotated[
        Literal["shuffle", "hash", "order"] | None,
        typer.Option(
            help="With hash, adding rows moves no others. With order, the latest go to test.",
            show_default="shuffle",
        ),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Keep items that share it in one split.")
    ] = None,
    stratify: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="Give each of its values the same share in each split."),
    ] = None,
    order: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The date or number for --by order.")
    ] = None,
    val_share: Annotated[
        float | None,
        typer.Option(help="The share of train to cut for val, if split data has none.", show_default="0.2"),
    ] = None,
    overlap: Annotated[
        Literal["refuse", "keep", "drop"] | None,
        typer.Option(help="For items that split data has in two splits.", show_default="refuse"),
    ] = None,
    header: Annotated[
        bool | None, typer.Option(help="Whether a table's first row names its columns.")
    ] = None,
    columns: Annotated[str | None, typer.Option(help="Names for a table's columns.", metavar="A,B,C")] = None,
    skip_rows: Annotated[int | None, typer.Option(help="Lines above a table to leave out.")] = None,
    quoting: Annotated[
        Literal["csv", "none"] | None, typer.Option(help="With none, quotes are part of the text.")
    ] = None,
    separator: Annotated[
        str | None, typer.Option(help="The character between cells, or the word tab.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Of text that is not UTF-8, such as cp1252.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
) -> None:
    """Split a data set into train, val and test, with no item in two of them."""
    from branchwork.data.loading import is_split_dir, read_split_dir, split_dataset

    _check_out(data, out)
    options = {
        "ratio": ratio,
        "seed": seed,
        "by": by,
        "group": group,
        "stratify": stratify,
        "order": order,
        "val_share": val_share,
        "overlap": overlap,
        "header": header,
        "skip_rows": skip_rows,
        "quoting": quoting,
        "separator": separator,
        "encoding": encoding,
        "sheet": sheet,
        "columns": columns and [name.strip() for name in columns.split(",")],
    }
    chosen: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    if ratio is None and is_split_dir(data):
        splits = read_split_dir(data, **chosen)
    elif val_share is None and overlap is None:
        splits = split_dataset(data, **chosen)
    else:
        raise UserError("--val-share and --overlap are for data that is already split, and take no --ratio")
    splits.write(out)
    typer.echo(", ".join(f"{count} {name}" for name, count in splits.manifest.counts.items()))


def _check_out(data: str, out: str) -> None:
    if not out or "://" in out:
        raise UserError(f"--out must be a folder on this machine, not {out!r}")
    source, folder = (Path(path).expanduser().resolve() for path in (data, out))
    if source == folder or any(source.is_relative_to(folder / s) for s in ("train", "val", "test")):
        raise UserError(f"--out {out} would write over the data itself; choose another folder")
