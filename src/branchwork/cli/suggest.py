"""`branchwork suggest`: a person's proposal."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from branchwork.cli.options import Name, StoreOption
from branchwork.errors import UserError

if TYPE_CHECKING:
    from branchwork.config.space import Space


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
    from branchwork.campaign.advice import suggestions
    from branchwork.cli.output import say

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
