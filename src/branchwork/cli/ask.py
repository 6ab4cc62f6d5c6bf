"""`branchwork ask`, `tell` and `suggest`: points and results from outside a campaign's own process."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from branchwork.cli.options import JsonOption, LearnFromOption, Name, StoreOption
from branchwork.errors import UserError

if TYPE_CHECKING:
    from branchwork.config.space import Space


def ask(
    name: Name,
    param: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=RANGE", help="A parameter, as in 'lr=log(1e-4,1e-1)'. Repeatable."),
    ] = None,
    goal: Annotated[str | None, typer.Option(metavar="G", help="maximize or minimize.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="A campaign file with no workload.")
    ] = None,
    learn_from: LearnFromOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the next trial of a study: as JSON, unless that is to a terminal.

    The first call creates the study, from --param and --goal or from --file. Ranges are as for `tune`.
    """
    from branchwork.api.studies import open_study
    from branchwork.cli.output import plain, say
    from branchwork.config.loading import load_keys
    from branchwork.workloads.script.inline_space import named_ranges

    keys = load_keys(file) if file else {}
    if (own := keys.pop("name", name)) != name:
        raise UserError(f"{file} is that of {own!r:.60}, not of {name}")
    if param and "space" in keys:
        raise UserError("give the space either by --param or in --file")
    keys |= ({"space": named_ranges(param)} if param else {}) | ({"goal": goal} if goal else {})
    keys |= {"learn_from": learn_from} if learn_from else {}
    trial = open_study(name, keys, store, file.absolute().parent if file else Path.cwd(), say).ask()
    if as_json or not sys.stdout.isatty():
        print(json.dumps({"id": trial.id, "params": trial.params, "seed": trial.seed}))
    else:
        values = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in trial.params.items())
        print(plain("  ".join([trial.id, *values, f"(seed {trial.seed})"])))


def tell(
    name: Name,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID SCORE", help="The trial's id, and a number or a result in JSON."),
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A metric beside the score. Repeatable.")
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="In place of a score: the trial failed.")] = False,
    give_up: Annotated[
        bool, typer.Option("--give-up", help="In place of a score: it will never be told.")
    ] = False,
    add: Annotated[
        list[str] | None,
        typer.Option(metavar="PARAM=VALUE", help="In place of an id: a point that you chose. Repeatable."),
    ] = None,
    store: StoreOption = None,
) -> None:
    """Record the result of a study's trial, or add one that you already have."""
    from branchwork.api.studies import open_study
    from branchwork.cli.output import say
    from branchwork.report.wording import number

    words, is_scored = words or [], not (failed or give_up)
    if options := [word for word in words if word.startswith("--")]:
        raise UserError(f"there is no option {options[0]}; see `branchwork tell --help`")
    if len(words) != (not add) + is_scored or (give_up and (failed or add)) or (metric and not is_scored):
        raise UserError(
            "give ID or --add, and then one of SCORE, --failed and --give-up; --metric needs a SCORE"
        )
    result = _result(words[-1], metric or []) if is_scored else None
    study, id = open_study(name, {}, store, Path.cwd()), "" if add else words[0]
    if give_up:
        study.give_up(id)
        say(f"Gave up {id}.")
        return
    if add:
        id = study.add(_parse(add, study.campaign.space), result)
    else:
        study.tell(id, result)
    now = study.status()
    say(f"Recorded {id}." + (f" The best is {now.best}, with {number(now.best_score)}." if now.best else ""))


def _result(text: str, metrics: list[str]) -> dict[str, Any]:
    """A score as it was typed, in the form of a result file."""
    try:
        given = json.loads(text) if text.lstrip().startswith(("[", "{")) else float(text)
    except ValueError:
        raise UserError(f"the score {text!r:.60} is neither a number, such as 0.93, nor JSON") from None
    result: dict[str, Any] = (
        given if isinstance(given, dict) else {"scores" if isinstance(given, list) else "score": given}
    )
    if metrics and "metrics" in result:
        raise UserError("give the metrics either by --metric or in the JSON")
    for assignment in metrics:
        key, _, value = assignment.partition("=")
        try:
            result.setdefault("metrics", {})[key] = float(value)
        except ValueError:
            raise UserError(f"write the metric {assignment!r:.60} as NAME=NUMBER") from None
    return result


def suggest(
    name: Name,
    values: Annotated[
        list[str], typer.Argument(metavar="PARAM=VALUE...", help="Such as lr=3e-4 activation=relu.")
    ],
    by: Annotated[str | None, typer.Option(metavar="WHO", help="Your name, for the ledger.")] = None,
    store: StoreOption = None,
) -> None:
    """Propose an experiment, which runs ahead of the agent's."""
    from branchwork.api import session
    from branchwork.cli.output import say
    from branchwork.study.advice import suggestions

    opened, history = session.read_campaign(name, store, packed=True)
    suggestions.suggest(
        opened, history, _parse(values, history.campaign.space), f"person:{by}" if by else "person"
    )
    say(f"Added to the inbox. {suggestions.when_it_runs(opened, history)}")


def _parse(assignments: list[str], space: "Space") -> dict[str, object]:
    """A value reads as it does in the campaign file, or else as the very text of a choice."""
    from branchwork.config.loading import parse_yaml
    from branchwork.config.space import Choice

    values: dict[str, object] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"write {assignment!r} as PARAM=VALUE")
        if name in values:
            raise UserError(f"{name} is given twice")
        values[name] = text
        with suppress(UserError):
            parsed = parse_yaml(text.encode(errors="replace"), name)
            axis = space.get(name)
            values[name] = axis.check(parsed) if isinstance(axis, Choice) else parsed
    return values
