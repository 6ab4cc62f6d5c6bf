"""What each experiment publishes, for later steps and for the report. It holds training items only."""

from typing import Literal

from branchwork.config.base import Stored
from branchwork.ledger.view import CampaignView
from branchwork.workloads.skill.document import Edit

_REMEMBERED_STEPS, _REMEMBERED_EDITS = 30, 12


class Change(Stored):
    """A training item whose score an edit has changed."""

    task: str
    before: str
    after: str


class Note(Stored):
    skill: str | None = None
    """The whole document, which so outlives a pruned checkpoint."""
    step: Literal["edit", "slow update", "merge"] = "edit"
    edits: tuple[Edit, ...] = ()
    dropped: tuple[Edit, ...] = ()
    """Those that did harm on the batch."""
    diff: str = ""
    unchanged: str = ""
    """Why the experiment kept its parent's skill, if it did."""
    tried: int = 0
    mended: tuple[Change, ...] = ()
    broke: tuple[Change, ...] = ()
    validation: tuple[int, int] | None = None
    """How many validation items it mended and broke."""


def note_of(view: CampaignView, id: str) -> Note:
    return Note.model_validate(view.note(id))


def rejected_edits(view: CampaignView, body: str) -> list[str]:
    """The newest edits that the trial or the gate turned down, oldest first, unless `body` has them now."""
    edits: list[Edit] = []
    for each in list(view.history.experiments.values())[-_REMEMBERED_STEPS:]:
        note = note_of(view, each.id)
        edits += note.dropped + (note.edits if note.unchanged or each.result.status == "rejected" else ())
    absent = [str(edit) for edit in edits if not edit.content or edit.content not in body]
    return list(dict.fromkeys(reversed(absent)))[:_REMEMBERED_EDITS][::-1]
