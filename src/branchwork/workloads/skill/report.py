"""A skill campaign's steps: each diff, with the items that it mended and broke."""

from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from branchwork.ledger.history import History
from branchwork.report.parts.artifacts import Artifacts
from branchwork.report.sections import Section
from branchwork.workloads.research.report import Story, story_of
from branchwork.workloads.skill.notes import Note


class Steps(NamedTuple):
    story: Story
    notes: dict[str, Note]


def steps_of(history: History, artifacts: Artifacts) -> Steps:
    story = story_of(history, artifacts)
    return Steps(story, {idea.id: _note(artifacts, idea.id) for idea in (*story.line, *story.others)})


def _note(artifacts: Artifacts, id: str) -> Note:
    try:
        return Note.model_validate(artifacts.note(id))
    except ValidationError:
        artifacts.faults.append(f"The note of {id} is damaged, or from a newer Branchwork.")
        return Note()


SECTION = Section("Edits", Path(__file__).with_suffix(".html"), steps_of)
