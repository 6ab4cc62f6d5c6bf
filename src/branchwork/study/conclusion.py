"""The result of the final test: the winner's score, its gains over the baselines, and whether it stands."""

from collections.abc import Mapping, Sequence
from statistics import mean
from typing import NamedTuple

import numpy as np

from branchwork import statistics
from branchwork.ledger.events import INITIAL, Baseline, Estimate, Loser, Tested
from branchwork.ledger.history import History
from branchwork.statistics import seeds
from branchwork.study.gate import Scores, without_a_claim

NO_GAIN = Estimate(mean=0, low=0, high=0)


class Measured(NamedTuple):
    """The scores of one experiment or baseline."""

    runs: Sequence[Scores]
    """Those of each training. Two that are compared have the same seeds in turn, unless one has one run."""
    is_exact: bool = False
    """Whether training on any other seed is known to give the same scores."""

    @property
    def table(self) -> seeds.Table:
        """Runs with different numbers of scores do not pair up by item, and so count by their means."""
        is_even = len({len(each) for each in self.runs}) == 1
        return np.array(self.runs if is_even else [[mean(each)] for each in self.runs], float)

    @property
    def covers_seeds(self) -> bool:
        return self.is_exact or len(self.runs) > 1

    @property
    def estimate(self) -> Estimate:
        low, high = seeds.mean_interval(self.table) or (None, None)
        return Estimate(mean=mean(map(mean, self.runs)), low=low, high=high)


def conclude(history: History, winner: str, ours: Measured, baselines: Mapping[str, Measured]) -> Tested:
    """The result of testing the chosen experiment, or the original's if that is clearly better."""
    tested = _result(history, winner, ours, baselines)
    if (initial := tested.baselines.get(INITIAL)) and loses_to_the_original(history, initial.gain):
        loser = Loser(id=winner, score=tested.score, gain=initial.gain)
        return _result(history, history.first, baselines[INITIAL], baselines).replace(loser=loser)
    return tested


def loses_to_the_original(history: History, gain: Estimate) -> bool:
    """Whether a chosen experiment with this gain over the original must give way to it."""
    return gain.high is not None and gain.high < 0 and can_return_to_the_original(history)


def can_return_to_the_original(history: History) -> bool:
    """Not if it has failed, breaks a constraint or was pruned."""
    first = history.original
    return bool(first and history.can_win(first) and first.checkpoint(history.freed))


def gain_between(history: History, ours: Measured, theirs: Measured) -> Estimate:
    """How much better `ours` is. If both are exact and have one score, so is the gain."""
    tables = ours.table, theirs.table
    better, worse = tables if history.campaign.goal == "maximize" else tables[::-1]
    gain = statistics.mean_difference(better.ravel(), worse.ravel())
    if ours.is_exact and theirs.is_exact and better.size == worse.size == 1:
        return Estimate(mean=gain, low=gain, high=gain)
    low, high = seeds.difference_interval(better, worse) or (None, None)
    return Estimate(mean=gain, low=low, high=high)


def _result(history: History, winner: str, ours: Measured, baselines: Mapping[str, Measured]) -> Tested:
    compared = {name: _baseline(history, ours, theirs) for name, theirs in baselines.items()}
    if history.opened.starts_from_original and winner == history.first and INITIAL in compared:
        compared[INITIAL] = Baseline(score=ours.estimate, gain=NO_GAIN)
    runs = max(len(each.runs) for each in (ours, *baselines.values()))
    return Tested(winner=winner, score=ours.estimate, baselines=compared, seeds=runs)


def _baseline(history: History, ours: Measured, theirs: Measured) -> Baseline:
    """An interval that leaves out a source of chance may keep the original, but never claims a gain."""
    gain = gain_between(history, ours, theirs)
    is_one_number = ours.table.size == theirs.table.size == 1
    is_partial = is_one_number or not (ours.covers_seeds and theirs.covers_seeds)
    if history.opened.confirms_gains and is_partial:
        gain = without_a_claim(gain)
    return Baseline(score=theirs.estimate, gain=gain, paired=ours.table.shape[1] == theirs.table.shape[1])
