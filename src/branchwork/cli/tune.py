"""`branchwork tune`: a `script` campaign with no file."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from branchwork.cli.options import LearnFromOption, StoreOption, given


def tune(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The script and its arguments.")
    ],
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The score: a printed name, csv:GLOB:COLUMN, json:FILE:KEY, tensorboard:TAG or wandb:NAME.",
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Run one experiment, and show its series, its files and its time.")
    ] = False,
    goal: Annotated[
        str | None,
        typer.Option(metavar="G", help="maximize or minimize; needed unless the metric is well known."),
    ] = None,
    experiments: Annotated[
        int | None, typer.Option(metavar="N", help="The budget.", show_default="20")
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(metavar="N", help="A budget of the epochs or steps that all runs report together."),
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="T", help="A budget of time, such as 1h30m.")] = None,
    confirm: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Extra runs that choose the winner and give its score.",
            show_default="a quarter of the budget",
        ),
    ] = None,
    repeats: Annotated[
        int | None, typer.Option(metavar="N", help="Run every experiment N times, on the same N seeds.")
    ] = None,
    config: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A YAML, JSON or TOML file that the script reads. Repeatable."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="A range or a value, for the script's copy of --config. Repeatable.",
        ),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONDITION", help="What the params keep, as in 'width % heads == 0'. Repeatable."
        ),
    ] = None,
    score: Annotated[
        str | None,
        typer.Option(metavar="RULE", help="Which value of the metric's curve counts: last, best or mean:N."),
    ] = None,
    gpus: Annotated[
        float | None, typer.Option(metavar="N", help="GPUs for each experiment; a fraction shares one.")
    ] = None,
    cpus: Annotated[
        float | None, typer.Option(metavar="N", help="Cores for each experiment; a fraction shares one.")
    ] = None,
    nodes: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Slurm nodes for each experiment. GPUs, cores and memory are for each."
        ),
    ] = None,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="An experiment fails above this, such as 4GB.")
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="T", help="An experiment fails after this, such as 20m.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="A large file or folder that it reads. Repeatable."),
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="A", help="What proposes params, such as gp.")] = None,
    learn_from: LearnFromOption = None,
    parallel: Annotated[int | None, typer.Option(metavar="N", help="Experiments at a time.")] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="By default, made from the command.")
    ] = None,
    store: StoreOption = None,
    executor: Annotated[str | None, typer.Option(metavar="E", help="As for `run`.")] = None,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the campaign file, and run nothing.")
    ] = None,
) -> None:
    """Tune a script as it is. The same command again resumes it.

    In place of a value, write in quotes uniform(LOW,HIGH[,STEP]), log(LOW,HIGH), int(LOW,HIGH[,STEP]),
    logint(LOW,HIGH), choice(A,B,...), words(A B,C,...) for an option that takes several arguments, or flag()
    for one that takes none. The command may begin with environment variables, as NAME=VALUE.

    branchwork tune --metric val_acc -- python train.py --lr 'log(1e-4,1e-1)'
    """
    from branchwork.api import session
    from branchwork.cli.check import NO_METRIC, run_check
    from branchwork.cli.output import say
    from branchwork.cli.run import run_and_show
    from branchwork.cli.tune_name import name_in_store, name_of_command
    from branchwork.config.campaign import unknown_direction
    from branchwork.config.loading import write_campaign
    from branchwork.config.metric_names import known_goal
    from branchwork.errors import UserError
    from branchwork.runtime.secrets.references import masking_errors, without_secrets
    from branchwork.workloads.script.configs.inline import split_settings
    from branchwork.workloads.script.inline_space import HELP, split_command

    with masking_errors(os.environ):
        run, variables, space = split_command(command, Path.cwd())
        configs, in_configs, notes = split_settings(config or [], settings or [], Path.cwd(), space)
    for note in notes:
        say(note)
    if not (space := space | in_configs):
        raise UserError(f"the command has nothing to tune; in place of a value, write in quotes {HELP}")
    if check and write:
        raise UserError("--check runs an experiment, and --write runs nothing; give one of them")
    if not metric and not check:
        raise UserError("name the score with --metric; --check runs the script once, and lists what it gives")
    metric, direction = (metric, goal or known_goal(metric)) if metric else (NO_METRIC, goal or "maximize")
    if not direction:
        raise unknown_direction(metric, "--goal maximize or --goal minimize")
    if not goal and metric != NO_METRIC:
        say(f"The goal is to {direction} {metric}; --goal changes that.")
    workload = given(
        kind="script",
        run=run,
        metric=metric,
        inputs=inputs or None,
        variables=variables or None,
        configs=configs or None,
    )
    meaning = {"workload": workload, "goal": direction, "space": space}
    resources = given(gpus=gpus, cpus=cpus, nodes=nodes, memory=memory, timeout=timeout)
    keys = given(
        name=name or name_of_command(without_secrets(meaning, os.environ)),
        **meaning | {"workload": workload | given(score=score)},
        where=where or None,
        agent=agent,
        learn_from=learn_from or None,
        search=given(parallel=parallel) or None,
        budget=given(experiments=experiments, steps=steps, time=time) or {"experiments": 20},
        confirm=confirm,
        repeats=repeats,
        resources={"train": resources} if resources else None,
    )
    if write:
        with masking_errors(os.environ):
            write_campaign(keys, write)
        if without_secrets(workload, os.environ) != workload:
            write.chmod(0o600)
            say(f"{write} holds a secret, so only you may read it. <secret:NAME> in its place reads $NAME.")
        say(f"Wrote {write}. With the script beside it: branchwork run {shlex.quote(str(write))}")
        return
    if not name:
        with masking_errors(os.environ):
            keys["name"] = name_in_store(session.campaign_from(keys), session.resolve_store(store))
    if check:
        run_check(keys, store, executor)
    else:
        run_and_show(session.prepare_file(keys, store, None, executor))
