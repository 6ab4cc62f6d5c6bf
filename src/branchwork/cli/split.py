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
            help="A JSON, JSON Lines, CSV, TSV or Parquet file, a folder of shards, "
            "or a folder that is already split; on disk or s3://.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")],
    ratio: Annotated[
        str | None, typer.Option(help="Shares of train, val and test.", show_default="2:1:7")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the shuffle or hash.", show_default="42")] = None,
    by: Annotated[
        Literal["shuffle", "hash"] | None,
        typer.Option(help="With hash, adding rows moves no others.", show_default="shuffle"),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Keep items that share it in one split.")
    ] = None,
) -> None:
    """Split a data set into train, val and test, with no item in two of them."""
    from branchwork.data.loading import is_split_dir, read_split_dir, split_dataset

    _check_out(data, out)
    options = {"ratio": ratio, "seed": seed, "by": by}
    chosen: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    if not chosen and is_split_dir(data):
        splits = read_split_dir(data, group=group)
    else:
        splits = split_dataset(data, group=group, **chosen)
    splits.write(out)
    typer.echo(", ".join(f"{count} {name}" for name, count in splits.manifest.counts.items()))


def _check_out(data: str, out: str) -> None:
    if not out or "://" in out:
        raise UserError(f"--out must be a folder on this machine, not {out!r}")
    source, folder = (Path(path).expanduser().resolve() for path in (data, out))
    if source == folder or any(source.is_relative_to(folder / s) for s in ("train", "val", "test")):
        raise UserError(f"--out {out} would write over the data itself; choose another folder")
