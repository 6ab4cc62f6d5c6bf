"""Which experiments a page shows, and how each looks in every chart."""

import math
from collections.abc import Sequence
from itertools import islice

from branchwork.charts import TONES, Marker
from branchwork.ledger.experiments import Experiment
from branchwork.ledger.history import History
from branchwork.report.links import Link
from branchwork.report.wording import breach_text, doubt_text, number
from branchwork.study.winner import pareto_front

MOST_SHOWN = 1000
"""Experiments that a page shows in full. Of more, it shows those that matter most and an even sample."""
_BEST, _LATEST, _SAMPLED = 60, 60, 200

Markers = dict[str, Marker]
"""By id, in the order proposed."""


def leader(history: History) -> str | None:
    """The experiment that the report is about: the winner, or the best while there is none."""
    if history.chosen:
        return history.winner
    return history.best.id if history.best else None


def ancestry(history: History, id: str | None) -> list[str]:
    """An experiment and all that it descends from, each after its parents."""
    if id is None:
        return []
    found = set(history.proposal(id).parents)
    for proposal in reversed(history.proposals.values()):  # a parent is proposed before its child
        if proposal.id in found:
            found.update(proposal.parents)
    return [*(each for each in history.proposals if each in found), id]


def markers_of(history: History, link: Link = "#{}".format) -> Markers:
    ids = list(history.proposals)
    if len(ids) > MOST_SHOWN:
        shown = {
            leader(history),
            *((*history.chosen.scores, *history.chosen.finalists) if history.chosen else ()),
            *(experiment.id for experiment in history.top(_BEST)),
            *evenly([experiment.id for experiment in pareto_front(history)], _BEST),
            *islice(history.in_flight, _LATEST),
            *ids[-_LATEST:],
            *evenly(ids, _SAMPLED),
        }
        ids = [id for id in ids if id in shown]
    return {id: marker_of(history, id, link(id)) for id in ids}


def marker_of(history: History, id: str, link: str = "") -> Marker:
    trace, experiment = history.proposal(id).trace, history.records.get(id)
    status = experiment.result.status if experiment else "unfinished"
    facts = (number(experiment.result.score), handicap(history, experiment)) if experiment else ()
    hint = " · ".join(filter(None, (id, f"trace {trace}" if history.inherits else "", status, *facts)))
    return Marker(id, trace % TONES if history.inherits else 0, status, hint, id == leader(history), link)


def handicap(history: History, experiment: Experiment) -> str:
    """Why an experiment that has a score cannot win, as what follows "it". Empty if it can."""
    result = experiment.result
    if history.is_short(experiment):
        return f"has only {result.count} of {history.expected_count(experiment.code)} scores"
    if (
        not experiment.is_current
        and history.trains_again_after_a_change
        and experiment.id in history.experiments
    ):
        return "was scored before a change"
    return breach_text(history, experiment) or doubt_text(result)


def evenly(ids: Sequence[str], most: int) -> Sequence[str]:
    return ids[:: math.ceil(len(ids) / most) or 1]
