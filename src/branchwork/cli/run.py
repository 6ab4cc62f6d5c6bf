"""`branchwork run`."""

import shlex
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from branchwork.cli.options import StoreOption

if TYPE_CHECKING:
    from branchwork.driving.job import Job


def run(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A campaign file, or example:NAME.")],
    store: StoreOption = None,
    experiments: Annotated[int | None, typer.Option(metavar="N", help="Set the total budget.")] = None,
    executor: Annotated[
        str | None,
        typer.Option(metavar="E", help="Where steps run: ray, docker or pool.", show_default="ray"),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything and show the plan.")] = False,
) -> None:
    """Start a campaign, resume it, or extend it with a larger budget."""
    from branchwork.api import session
    from branchwork.cli.output import console, say
    from branchwork.cli.progress import live_progress
    from branchwork.cli.views import status_view

    job = session.prepare_file(file, store, experiments, executor)
    if dry_run:
        _show_plan(job)
        return
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        with live_progress() as listener:
            if not session.drive(job, listener):
                say(f"{job.campaign.name} is already finished; a larger --experiments extends it.")
    except KeyboardInterrupt:
        say(f"Stopped, with all finished work kept. To go on: {shlex.join(['branchwork', *sys.argv[1:]])}")
        raise typer.Exit(130) from None
    console().print(status_view(session.outcome(job)), soft_wrap=True)


def _show_plan(job: "Job") -> None:
    from branchwork.cli.output import plain
    from branchwork.driving.opening import opening
    from branchwork.report.wording import budget_text, experiments_text
    from branchwork.search.ledger import Ledger

    campaign, search = job.campaign, job.campaign.search
    history = Ledger(job.store, campaign.name).read().history
    if (opened := opening(job, history)) is None:
        action = "do nothing: it is finished"
    elif opened.fresh or not history.exists:
        action = "start over" if opened.fresh else "start"
    else:
        action = f"resume after {experiments_text(len(history.experiments))}"
    counts = dict(job.splits.manifest.counts) if job.splits else {}
    plan = {
        "Campaign": f"{campaign.name}, in {job.store.url}",
        "Workload": f"{campaign.workload.kind}, to {campaign.goal}",
        "Data": ", ".join(f"{count} {split}" for split, count in counts.items()) or "none",
        "Space": f"{', '.join(campaign.space) or 'empty'}; proposed by {campaign.agent.kind}",
        "Search": f"{search.traces} traces, {search.scheduler.kind}, {search.merge_share:.0%} for merges",
        "Budget": budget_text(campaign.budget),
        "It would": action,
    }
    for label, fact in plan.items():
        print(f"{label:10}{plain(fact)}")
