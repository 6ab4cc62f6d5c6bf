"""`branchwork research`: a competition's folder as a `research` campaign, with no file."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from branchwork.cli.options import StoreOption, given
from branchwork.errors import UserError


def research(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The competition as it was downloaded.")],
    score: Annotated[
        str,
        typer.Option(metavar="METRIC", help="Such as rmse, accuracy, auc or logloss, or module:function."),
    ],
    goal: Annotated[
        str | None, typer.Option(metavar="G", help="maximize or minimize; needed for a function of your own.")
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="What to predict, if that is in doubt. Repeatable."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Rows that share its value are held back together.")
    ] = None,
    order: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Dates or numbers; the latest rows are held back.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The language model.", show_default="$OPENAI_MODEL")
    ] = None,
    context: Annotated[
        int | None,
        typer.Option(metavar="N", help="Tokens of its prompt and reply together.", show_default="32000"),
    ] = None,
    experiments: Annotated[
        int | None, typer.Option(metavar="N", help="The budget.", show_default="20")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="T", help="A budget of time, such as 1h30m.")] = None,
    tokens: Annotated[int | None, typer.Option(metavar="N", help="A budget of the model's tokens.")] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="T", help="For each run of a solution.", show_default="10m")
    ] = None,
    gpus: Annotated[float | None, typer.Option(metavar="N", help="GPUs for each experiment.")] = None,
    cpus: Annotated[float | None, typer.Option(metavar="N", help="Cores for each experiment.")] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="By default, the folder's.")
    ] = None,
    store: StoreOption = None,
    executor: Annotated[str | None, typer.Option(metavar="E", help="As for `run`.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything and show the plan.")] = False,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the campaign file, and run nothing.")
    ] = None,
) -> None:
    """Have a language model solve a competition, up to its submission. The same command again resumes it.

    branchwork research houses --score rmse
    """
    from branchwork.api import session
    from branchwork.campaign.prepare import estimates
    from branchwork.cli.output import say
    from branchwork.cli.run import run_and_show, show_plan
    from branchwork.config.campaign import name_from
    from branchwork.config.loading import write_campaign

    name = name or name_from(folder.resolve().name) or "competition"
    place = _seen_from(write, folder)
    file, colon, function = score.rpartition(".py:")
    if colon:
        score = f"{_seen_from(write, Path(file))}{colon}{function}"
    columns = given(target=target or None, group=group, order=order)
    resources = given(gpus=gpus, cpus=cpus)
    keys = given(
        name=name,
        workload=given(
            kind="research",
            competition={"folder": place, **columns} if columns else place,
            score=score,
            llm=given(model=model, context=context) or None,
            timeout=timeout,
        ),
        goal=goal,
        budget=given(experiments=experiments, time=time, tokens=tokens) or {"experiments": 20},
        resources={"train": resources} if resources else None,
    )
    if write:
        write_campaign(keys, write)
        say(f"Wrote {write}. Start it with: branchwork run {shlex.quote(str(write))}")
        return
    try:
        setup = session.prepare_file(keys, store, None, executor)
    except UserError as error:
        raise _with_how_to_set(error) from None
    if dry_run:
        show_plan(setup)
        return
    for label, fact in estimates(setup).items():
        say(f"{label}: {fact}")
    run_and_show(setup)
    command = ["branchwork", "export", name, "--out", f"{name}-best", *(["--store", store] if store else [])]
    say(f"For submission.csv and its code: {shlex.join(command)}")


def _seen_from(campaign_file: Path | None, path: Path) -> str:
    """The paths in a campaign file start at its own folder."""
    return (
        os.path.relpath(path, campaign_file.parent) if campaign_file and not path.is_absolute() else str(path)
    )


def _with_how_to_set(error: UserError) -> UserError:
    """Messages name the keys of a campaign file, which the user of this command does not have."""
    message = re.sub(r"\b(?:workload\.)?competition\.(target|group|order)\b", r"--\1", str(error))
    message = message.replace("workload.score", "--score")
    if re.search(r"\bcompetition\.[a-z]", message):
        message += ". To set that key, add --write FILE to this command and edit the file"
    return error if message == str(error) else UserError(message)
