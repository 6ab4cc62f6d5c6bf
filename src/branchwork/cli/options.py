"""Arguments that several commands take."""

from typing import Annotated, Any

import typer

Name = Annotated[str, typer.Argument(metavar="NAME", help="The campaign's name.", show_default=False)]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store", metavar="URL", help="A folder or s3://bucket/prefix.", show_default=".branchwork"
    ),
]
LearnFromOption = Annotated[
    list[str] | None,
    typer.Option(
        "--learn-from", metavar="NAME", help="An earlier campaign that guides the proposals. Repeatable."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON for programs.")]


def given(**keys: Any) -> dict[str, Any]:
    """Those options that the user has set."""
    return {key: value for key, value in keys.items() if value is not None}
