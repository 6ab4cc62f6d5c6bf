"""Writing a campaign file: `new` and `schema`."""

import json
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

_STARTERS = {
    "command": Path(__file__).with_name("starter"),
    "research": Path(__file__).parents[1] / "examples/binpacking",
    "skill": Path(__file__).parents[1] / "examples/helpdesk",
}


def new(
    folder: Annotated[
        Path | None, typer.Argument(metavar="FOLDER", help="Its name becomes the campaign's.")
    ] = None,
    sweep: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Convert this W&B sweep file instead.")
    ] = None,
    kind: Annotated[str, typer.Option(help=f"The workload: {' or '.join(_STARTERS)}.")] = "command",
) -> None:
    """Write a commented campaign file, a script and some data to start from."""
    from branchwork.cli.output import say
    from branchwork.config.campaign import check_name
    from branchwork.errors import UserError, suggestion

    if sweep:
        _convert(sweep, (folder or sweep.parent) / "campaign.yaml")
        return
    if folder is None:
        raise UserError("name a FOLDER to start in, or a W&B sweep file with --from")
    name = check_name(folder.resolve().name)
    if kind not in _STARTERS:
        raise UserError(f"--kind: there is no starter for {kind!r}; {suggestion(kind, _STARTERS)}")
    files = {file.name: file.read_text() for file in sorted(_STARTERS[kind].iterdir()) if file.is_file()}
    files["campaign.yaml"] = re.sub(r"(?m)^name: \S+", f'name: "{name}"', files["campaign.yaml"])
    files["campaign.schema.json"] = _schema_text()
    if taken := [file for file in files if (folder / file).exists()]:
        raise UserError(f"{folder} already has {' and '.join(taken)}; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text)
    say(f"Wrote {', '.join(files)}. Next: branchwork run {shlex.quote(str(folder / 'campaign.yaml'))}")


def _convert(sweep: Path, file: Path) -> None:
    from branchwork.cli.output import say
    from branchwork.config.loading import parse_yaml, write_campaign
    from branchwork.workloads.script.wandb_sweep import convert_sweep

    keys, notes = convert_sweep(parse_yaml(sweep.read_bytes(), sweep.name), sweep.stem)
    write_campaign(keys, file)
    for note in notes:
        say(note, "yellow")
    say(f"Wrote {file}. With the script beside it: branchwork run {shlex.quote(str(file))}")


def schema() -> None:
    """Print the campaign file's JSON Schema, for an editor."""
    print(_schema_text(), end="")


def _schema_text() -> str:
    from branchwork.config.campaign import Campaign

    content = Campaign.model_json_schema()
    for plugin in ("Plugin", "WorkloadSpec"):  # a bare kind is short for {kind: ...}
        content["$defs"][plugin]["type"] = ["object", "string"]
    content["$defs"]["Stop"]["type"] = ["object", "string", "boolean", "null"]
    return json.dumps(content, indent=2) + "\n"
