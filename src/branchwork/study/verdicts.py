"""The verdict on a pending experiment, from its runs and its rival's on the same seeds.

The shared seeds selected it, so its gain there is too high. Only the further seeds are evidence of a gain.
"""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, stdev

import numpy as np

from branchwork.config.constraints import broken
from branchwork.ledger.events import Estimate, Judged, Reason
from branchwork.ledger.experiments import Experiment, ExperimentRun, difference
from branchwork.ledger.history import History
from branchwork.search.confirming import further_seeds, next_to_judge, rival_of
from branchwork.search.repeats import FEWEST_SEEDS
from branchwork.search.strategy import ScoresOf
from branchwork.statistics.distributions import t_critical
from branchwork.study.gate import Scores, beats, gain_over, without_a_claim

_ALPHA = 0.025
"""Two-sided. The test is made after each of up to three seeds, and then passes about 4% of false gains."""
_Pair = tuple[ExperimentRun, ExperimentRun]
"""The runs of an experiment and of its rival on one seed, both with a score."""


def next_verdict(history: History, scores_of: ScoresOf) -> Judged | None:
    """The entry for a pending experiment whose runs decide it. None if all need more runs."""
    verdicts = (_Comparison(history, each, scores_of).verdict() for each in next_to_judge(history))
    return next(filter(None, verdicts), None)


def gain_on_further_seeds(selecting: Sequence[float], further: Sequence[float]) -> Estimate:
    """The mean of the `further` gains, with a 95% interval that allows for the repeated tests.

    The gains on the `selecting` seeds count only towards the noise. That is not pooled with other
    comparisons, since it depends on how alike the two programs are.
    """
    centre = fmean(further)
    if len(further) < FEWEST_SEEDS:
        return Estimate(mean=centre)
    gains = [*selecting, *further]
    margin = t_critical(len(gains) - 1, _ALPHA) * stdev(gains) / sqrt(len(further))
    return Estimate(mean=centre, low=centre - margin, high=centre + margin)


class _Comparison:
    def __init__(self, history: History, experiment: Experiment, scores_of: ScoresOf) -> None:
        self._history, self._experiment, self._scores_of = history, experiment, scores_of
        self._rival = rival_of(history, experiment.proposal)
        self._accepted = Judged(id=experiment.id, status="accepted", rival=self._rival and self._rival.id)

    def verdict(self) -> Judged | None:
        """None if a run is missing."""
        history, experiment = self._history, self._experiment
        ours = [history.run_on(experiment, seed) for seed in history.shared_seeds]
        if any(run and run.score is None for run in ours):
            return self._rejected("unreliable")
        if not all(ours):
            return None
        if not history.is_eligible(experiment):  # by the mean of its runs
            return self._rejected("unreliable" if experiment.scores("confirm") else "ruled-out")
        if self._rival is None:
            return self._without_a_rival()
        theirs = [history.run_on(self._rival, seed) for seed in history.shared_seeds]
        if not all(theirs):
            return None
        pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if a and b and b.score is not None]
        our_scores, their_scores = (self._item_scores(runs) for runs in zip(*pairs, strict=True))
        gain = gain_over(history, our_scores, their_scores)
        self._accepted = self._accepted.replace(
            gain=gain if further_seeds(history) else without_a_claim(gain),
            paired=len(our_scores) == len(their_scores),
        )
        if not beats(history, our_scores, their_scores):
            return self._rejected("no-better")
        return self._on_further_seeds(self._rival, pairs)

    def _on_further_seeds(self, rival: Experiment, selecting: list[_Pair]) -> Judged | None:
        """A seed on which only the rival fails is passed over."""
        history, gains = self._history, list[float]()
        for seed in further_seeds(history):
            ours, theirs = history.run_on(self._experiment, seed), history.run_on(rival, seed)
            if ours and self._is_faulty(ours, theirs):
                return self._rejected("unreliable")
            if ours is None or theirs is None:
                return None
            if theirs.score is None:
                continue
            if not gains and self._repeats_itself(selecting, (ours, theirs)):
                return self._accepted
            gains.append(self._gain((ours, theirs)))
            gain = gain_on_further_seeds(list(map(self._gain, selecting)), gains)
            self._accepted = self._accepted.replace(gain=gain, paired=True, further_seeds=len(gains))
            if gain.mean <= 0:
                return self._rejected("not-confirmed")
            if gain.low is not None and gain.low > 0:
                return self._accepted
        # Too few gains for a test means that the rival has failed on most seeds, or that `confirm` is 0.
        return self._accepted if len(gains) < FEWEST_SEEDS else self._rejected("not-confirmed")

    def _without_a_rival(self) -> Judged | None:
        """It gets further runs all the same, by which it is ranked among those of other traces."""
        for seed in further_seeds(self._history)[:FEWEST_SEEDS]:
            if (run := self._history.run_on(self._experiment, seed)) is None:
                return None
            if self._is_faulty(run, None):
                return self._rejected("unreliable")
            if not self._experiment.varies:
                break
        return self._accepted

    def _rejected(self, reason: Reason) -> Judged:
        return self._accepted.replace(status="rejected", reason=reason)

    def _is_faulty(self, run: ExperimentRun, rivals: ExperimentRun | None) -> bool:
        is_short = rivals is not None and (run.items or 0) < (rivals.items or 0)
        return run.score is None or is_short or bool(broken(self._history.campaign.constraints, run.metrics))

    def _gain(self, pair: _Pair) -> float:
        return self._history.merit(difference(pair[0].score or 0.0, pair[1].score or 0.0)) + 0.0

    def _repeats_itself(self, earlier: list[_Pair], now: _Pair) -> bool:
        """Whether both give just what they gave before. Means may tie by chance, so each item must."""
        if self._experiment.varies or (self._rival and self._rival.varies):
            return False
        scores = [
            (self._scores_of(a.id), self._scores_of(b.id)) for a, b in zip(earlier[0], now, strict=True)
        ]
        return all(len(a) == len(b) and not any(map(difference, a, b)) for a, b in scores)

    def _item_scores(self, runs: Sequence[ExperimentRun]) -> Scores:
        """Each item's mean over the runs. If they differ in their items, the score of each run."""
        scores = [self._scores_of(run.id) for run in runs]
        is_aligned = len({len(each) for each in scores}) == 1
        return list(np.mean(scores, axis=0).tolist() if is_aligned else map(fmean, scores))
