"""A research campaign's story: the hypotheses that led to the winner, and the others."""

import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from branchwork.config.campaign import Campaign
from branchwork.ledger.events import Recorded
from branchwork.ledger.history import History
from branchwork.report.markers import ancestry, leader
from branchwork.report.parts.artifacts import Artifacts
from branchwork.report.sections import Section

_MOST_OTHERS = 200


class Idea(NamedTuple):
    id: str
    parents: tuple[str, ...]
    result: Recorded | None
    """None while it runs."""
    gain: float | None
    """Of its score over that of the code which it edited. Above 0 is better."""
    hypothesis: str
    lesson: str
    repaired: list[str]
    """The crashes that the model mended."""
    diff: list[str]


class Story(NamedTuple):
    initial: str | None
    line: list[Idea]
    """The leader and its ancestors through both parents of a merge, oldest first."""
    others: list[Idea]
    left_out: int


def story_of(history: History, artifacts: Artifacts) -> Story:
    initial, best = next(iter(history.proposals), None), leader(history)
    line = {best, *(ancestry(history, best) if history.inherits else ())}
    edited = list(history.proposals)[1:]
    others = [id for id in edited if id not in line]
    return Story(
        initial,
        [_idea(history, artifacts, id) for id in edited if id in line],
        [_idea(history, artifacts, id) for id in others[-_MOST_OTHERS:]],
        max(len(others) - _MOST_OTHERS, 0),
    )


def _idea(history: History, artifacts: Artifacts, id: str) -> Idea:
    note, parents = artifacts.note(id), history.proposals[id].parents if history.inherits else ()
    parents = parents or (history.first,)
    own, edited = history.experiments.get(id), history.experiments.get(parents[0])
    ours, theirs = (each.merit if each else None for each in (own, edited))
    return Idea(
        id,
        parents,
        own.result if own else None,
        gain=None if ours is None or theirs is None else ours - theirs,
        hypothesis=note.get("hypothesis", ""),
        lesson=note.get("lesson", ""),
        repaired=note.get("repaired", []),
        diff=note.get("diff", "").splitlines(),
    )


def _lift_the_results(campaign: Campaign, export: Path, test_artifacts: Path | None) -> None:
    """The edited files, their patch and a competition's submission are the result, so they go to the top."""
    results = [export / "checkpoint" / name for name in ("code", "changes.patch")]
    for path in (*results, *([test_artifacts / "submission.csv"] if test_artifacts else ())):
        if path.exists():
            shutil.move(path, export / path.name)
    if campaign.workload.options.get("competition") and not (export / "submission.csv").exists():
        print(
            "Note: there is no submission.csv, since only the winner's final test writes one. To make it, "
            "run the code in a folder whose input/ holds train.csv, test.csv and sample_submission.csv.",
            file=sys.stderr,
        )


SECTION = Section("Hypotheses", Path(__file__).with_suffix(".html"), story_of, _lift_the_results)
