"""The `branchwork` command."""

import logging
import sys

import typer

from branchwork.cli import keep, look
from branchwork.cli.agent import agent
from branchwork.cli.bench import bench
from branchwork.cli.doctor import doctor
from branchwork.cli.init import init
from branchwork.cli.new import new, schema
from branchwork.cli.play import play
from branchwork.cli.run import run
from branchwork.cli.split import split
from branchwork.cli.suggest import suggest
from branchwork.cli.tune import tune
from branchwork.cli.ui import ui
from branchwork.errors import BranchworkError, UserError

app = typer.Typer(
    name="branchwork",
    help="Experiment campaigns for people who train optimizers and agents.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(new)
app.command()(run)
app.command()(tune)
app.command("list")(look.list_campaigns)
for command in (look.status, look.ledger, look.logs, keep.report, keep.export, keep.delete, schema, split):
    app.command()(command)
app.command()(keep.prune)
app.command()(look.curves)
app.command()(ui)
app.command()(agent)
app.command()(suggest)
app.command()(bench)
app.command()(play)
app.command()(init)
app.command()(doctor)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(f"warning: {record.getMessage()}", "yellow")


def _say(message: str, style: str) -> None:
    from branchwork.cli.output import say  # Rich is slow to load

    say(message, style)


def main() -> None:
    logger = logging.getLogger("branchwork")
    logger.addHandler(_Warnings(logging.WARNING))
    logger.propagate = False
    try:
        app(prog_name="branchwork")
    except BranchworkError as error:
        _say(f"error: {error}", "red")
        sys.exit(error.exit_status)
    except OSError as error:
        if error.filename is None:
            raise
        _say(f"error: {error.filename}: {error.strerror}", "red")
        sys.exit(UserError.exit_status)
