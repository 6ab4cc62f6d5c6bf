"""Writing a campaign file: `new` and `schema`."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

_STARTER = Path(__file__).with_name("starter")


def new(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Its name becomes the campaign's.")],
) -> None:
    """Write a commented campaign file, a script and some data to start from."""
    from branchwork.cli.output import say
    from branchwork.config.campaign import check_name
    from branchwork.errors import UserError

    name = check_name(folder.resolve().name)
    files = {file: (_STARTER / file).read_text() for file in ("campaign.yaml", "step.py", "items.csv")}
    files["campaign.yaml"] = files["campaign.yaml"].replace("name: NAME", f'name: "{name}"')
    files["campaign.schema.json"] = _schema_text()
    if taken := [file for file in files if (folder / file).exists()]:
        raise UserError(f"{folder} already has {' and '.join(taken)}; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text)
    say(f"Wrote {', '.join(files)}. Next: branchwork run {shlex.quote(str(folder / 'campaign.yaml'))}")


def schema() -> None:
    """Print the campaign file's JSON Schema, for an editor."""
    print(_schema_text(), end="")


def _schema_text() -> str:
    from branchwork.config.campaign import Campaign

    content = Campaign.model_json_schema()
    for plugin in ("Plugin", "WorkloadSpec"):  # a bare kind is short for {kind: ...}
        content["$defs"][plugin]["type"] = ["object", "string"]
    return json.dumps(content, indent=2) + "\n"
