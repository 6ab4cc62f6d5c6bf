"""What the model is told of the campaign: training items and validation scores, and no other item."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from branchwork.config.constraints import Constraint, broken
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.view import CampaignView
from branchwork.llm.prompts import clip

_MOST_ATTEMPTS = 30
_MOST_METRICS = 20
_SHORT_VALUE, _MOST_ITEM, _MOST_ROW = 100, 2000, 30_000
_MOST_TEXT = 1200
_VERDICTS = {
    "accepted": "kept",
    "pending": "ahead of {rival}, and now being run on other seeds",
    "no-better": "rejected, since it did not beat {rival} by more than rounding",
    "not-confirmed": "rejected, since its lead over {rival} could not be told from luck on other seeds",
    "unreliable": "rejected, since it failed or broke a constraint on another seed",
    "ruled-out": "rejected, since it broke a constraint or left items unscored",
}


def trial_items(items: Sequence[Any], count: int) -> list[Any]:
    """The same for every candidate, and spread evenly, since a file may be sorted by its label."""
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def item_text(item: Any) -> str:
    """As JSON. Long values are shortened, so that every field of a wide row is shown."""
    if not isinstance(item, dict):
        return clip(json.dumps(item, ensure_ascii=False), _MOST_ITEM)
    texts = {name: json.dumps(value, ensure_ascii=False) for name, value in item.items()}
    room = _MOST_ITEM // max(sum(len(text) > _SHORT_VALUE for text in texts.values()), 1)
    fields = (
        f"{json.dumps(name, ensure_ascii=False)}: {clip(texts[name], max(room, _SHORT_VALUE))}"
        for name in item
    )
    return clip(f"{{{', '.join(fields)}}}", _MOST_ROW)


class Briefing:
    def __init__(self, view: CampaignView) -> None:
        self._view, self._history = view, view.history
        self._own = self._history.proposal(view.experiment)
        self._constraints = self._history.campaign.constraints
        self.first = self._history.first
        """The experiment that runs the unedited code."""
        self.start = self._start_of(self._own.id)
        """The experiment whose code this one edits."""

    def constraints(self) -> list[str]:
        return [f"{name} must be {_limits(each)}" for name, each in self._constraints.items()]

    def measured(self, metrics: Mapping[str, float]) -> dict[str, str]:
        """The metrics and the constraints that they break, each as one line."""
        watched = self._history.campaign.watched
        shown = sorted(metrics, key=lambda name: name not in watched)[:_MOST_METRICS]
        breaches = [
            f"{name} is {_in_full(metrics[name]) if name in metrics else 'not reported'}, and must be "
            f"{_limits(self._constraints[name])}"
            for name in broken(self._constraints, metrics)
        ]
        return {
            "metrics": ", ".join(f"{name} {_in_full(metrics[name])}" for name in shown),
            "breach": "; ".join(breaches),
        }

    def attempt(self, id: str) -> dict[str, Any]:
        """One experiment, as a prompt lists it."""
        note, recorded = self._view.note(id), self._history.experiments.get(id)
        scored = recorded is not None and recorded.merit is not None
        parents = self._history.proposals[id].parents if self._history.inherits else ()
        return {
            "id": id,
            "parents": " and ".join(parents) or self.first,
            "hypothesis": _line(note.get("hypothesis", "")),
            "status": recorded.result.status if recorded else "running",
            "verdict": self._verdict(recorded) if recorded else "",
            "score": recorded.result.score if recorded else None,
            **(
                self.measured(recorded.result.metrics)
                if recorded and scored
                else {"metrics": "", "breach": ""}
            ),
            "seconds": note.get("seconds"),
            "repaired": [_line(crash) for crash in note.get("repaired", [])],
            "lesson": _line(
                note.get("lesson") or note.get("crash") or (recorded and self._view.failure(id)) or ""
            ),
        }

    def output(self, id: str) -> dict[str, str]:
        """What an experiment's runs printed, and what a judge or an evaluator said of it."""
        note = self._view.note(id)
        return {
            "output": "\n".join(filter(None, map(note.get, ("output", "validation_output")))),
            "feedback": note.get("trial_feedback", ""),
        }

    def attempts(self, *, of_this_trace: bool) -> list[dict[str, Any]]:
        """Recorded hypotheses, oldest first."""
        ids = [
            id
            for id, each in self._history.experiments.items()
            if (each.proposal.trace == self._own.trace) == of_this_trace and id != self.first
        ]
        return [told for told in map(self.attempt, ids[-_MOST_ATTEMPTS:]) if told["hypothesis"]]

    def last_discarded(self) -> str | None:
        """The latest edit of the same code, in any trace, that was rejected or failed."""
        ids = [
            id
            for id, each in self._history.experiments.items()
            if each.result.status in ("rejected", "failed") and self.start == self._start_of(id) != id
        ]
        return ids[-1] if ids else None

    def line_of(self, id: str) -> list[dict[str, Any]]:
        """The edits that led to an experiment, oldest first."""
        ids = [id]
        while parents := self._history.proposals[ids[0]].parents:
            ids.insert(0, parents[0])
        return [self.attempt(each) for each in ids[-_MOST_ATTEMPTS:] if each != self.first]

    def siblings(self) -> tuple[list[str], int]:
        """The hypotheses in flight, and how many experiments on the same code have yet to state theirs."""
        others = [id for id in self._history.in_flight if id not in (self._own.id, self.first)]
        stated = {id: self._view.note(id).get("hypothesis") for id in others[-_MOST_ATTEMPTS:]}
        unstated = [id for id, text in stated.items() if not text and self._start_of(id) == self.start]
        return [_line(text) for text in stated.values() if text], len(unstated)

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

    def _start_of(self, id: str) -> str:
        parents = self._history.proposal(id).parents
        return parents[0] if parents and self._history.inherits else self.first

    def _verdict(self, experiment: Experiment) -> str:
        result = experiment.result
        words = _VERDICTS.get(result.reason or result.status, result.status).format(
            rival=result.rival or "others"
        )
        if result.gain and result.further_seeds:
            return f"{words} (a mean gain of {result.gain.mean:.3g} on {result.further_seeds} further seeds)"
        return words


def _limits(constraint: Constraint) -> str:
    ends = (("at least", constraint.min), ("at most", constraint.max))
    return " and ".join(f"{words} {_in_full(limit)}" for words, limit in ends if limit is not None)


def _in_full(number: float) -> str:
    return str(number).removesuffix(".0")


def _line(text: str) -> str:
    return " ".join(clip(text, _MOST_TEXT).split())
