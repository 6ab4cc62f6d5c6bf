"""What the model is told of the campaign: training items and validation scores, and no other item."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from branchwork.ledger.experiments import Experiment
from branchwork.ledger.view import CampaignView
from branchwork.llm.prompts import clip
from branchwork.workloads.research.code import Code, plain

_MOST_ATTEMPTS = 30
_MOST_TEXT = 600


def listing(code: Code) -> str:
    """Each file under its name, in a fence that is longer than any within it."""
    blocks = []
    for name, text in code.items():
        fence, suffix = "```", PurePosixPath(name).suffix
        while fence in text:
            fence += "`"
        language = "python" if suffix == ".py" else suffix[1:]
        blocks.append(f"{name}\n{fence}{language}\n{plain(text).rstrip()}\n{fence}")
    return "\n\n".join(blocks)


def trial_items(items: Sequence[Any], count: int) -> list[Any]:
    """The same for every candidate, and spread evenly, since a file may be sorted by its label."""
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


class Briefing:
    def __init__(self, view: CampaignView) -> None:
        self._view, self._history = view, view.history
        self._own = self._history.proposal(view.experiment)
        self.first = self._history.first
        """The experiment that runs the unedited code."""

    def score_of(self, id: str) -> float | None:
        recorded = self._history.experiments.get(id)
        return recorded.result.score if recorded else None

    def attempts(self, trace: int, *, accepted_only: bool = False) -> list[dict[str, Any]]:
        """A trace's recorded hypotheses, oldest first, with their results and lessons."""
        recorded = [
            each
            for each in self._history.experiments.values()
            if each.proposal.trace == trace and (each.result.status == "accepted" or not accepted_only)
        ]
        told = [self._attempt(each) for each in recorded[-_MOST_ATTEMPTS:] if each.id != self.first]
        return [each for each in told if each["hypothesis"]]

    def siblings(self) -> list[str]:
        """The hypotheses in flight. A root also learns how the other traces began, so that it can differ."""
        ids = [
            id
            for id, other in self._history.proposals.items()
            if id in self._history.in_flight
            or (not (self._own.parents or other.parents) and other.trace != self._own.trace)
        ]
        others = [id for id in ids if id not in (self._own.id, self.first)][-_MOST_ATTEMPTS:]
        return [_line(text) for id in others if (text := self._view.note(id).get("hypothesis"))]

    def wins(self, one: str, other: str, tried: Sequence[str]) -> dict[str, Any]:
        """Where `one` beats `other`: a count of validation items, and the training items of `tried`."""
        pairs = list(zip(self._view.scores(one), self._view.scores(other), strict=False))
        ours, theirs = (self._view.note(id).get("trial_scores", []) for id in (one, other))
        leads = []
        if len(ours) == len(theirs) == len(tried):
            leads = [
                (self._history.merit(a - b), item) for a, b, item in zip(ours, theirs, tried, strict=True)
            ]
        return {
            "count": sum(self._history.merit(a - b) > 0 for a, b in pairs),
            "of": len(pairs),
            "examples": [item for lead, item in sorted(leads, reverse=True) if lead > 0],
        }

    def _attempt(self, experiment: Experiment) -> dict[str, Any]:
        note, failure = self._view.note(experiment.id), self._view.failure(experiment.id)
        return {
            "hypothesis": _line(note.get("hypothesis", "")),
            "status": experiment.result.status,
            "score": experiment.result.score,
            "lesson": _line(note.get("lesson") or note.get("crash") or failure or ""),
        }


def _line(text: str) -> str:
    return " ".join(clip(text, _MOST_TEXT).split())
