import math

import numpy as np
import pytest

from branchwork.metabbo import from_function, optimizer, run
from branchwork.metabbo.comparison import holm, mean_ranks, wins_and_losses
from branchwork.metabbo.targets import TARGETS, milestones


def scripted(*histories):
    """One run for each list, whose evaluations return its values in order."""
    streams = [iter(history) for history in histories]
    problems = [from_function(lambda _, s=s: next(s), [(0, 1)], optimum=0) for s in streams]
    return run(optimizer("random"), problems, len(histories[0]))


def test_there_are_51_targets_from_100_down_to_1e_minus_8():
    assert (len(TARGETS), TARGETS[0], TARGETS[10], TARGETS[-1]) == (51, 100, 1, 1e-8)


def test_measures_of_two_runs_worked_out_by_hand():
    outcomes = scripted([200] * 9 + [1] + [50] * 90, [math.nan] + [1000] * 98 + [0])

    assert outcomes.errors.tolist() == [1, 0]
    assert outcomes.hits.tolist() == [[10] * 11 + [0] * 40, [100] * 51]
    assert outcomes.targets_reached.tolist() == [11 / 51, 1]
    assert outcomes.area == pytest.approx([11 / 51 / 2, 0])
    assert outcomes.performance.tolist() == [199 / 200, 1]
    assert outcomes.ert()[[0, -1]].tolist() == [55, 200]
    ecdf = dict(zip(milestones(100), outcomes.ecdf(), strict=True))
    assert (ecdf[8], ecdf[10], ecdf[100]) == (0, 11 / 102, 62 / 102)


def test_a_long_run_is_boiled_down_to_what_its_whole_history_gives():
    history = 10 ** (np.random.default_rng(0).normal(size=7001) + np.linspace(4, -4, 7001))
    outcomes, best = scripted(history), np.minimum.accumulate(history)

    assert outcomes.curves[0].tolist() == [best[count - 1] for count in milestones(7001)]
    assert outcomes.hits[0].tolist() == [(best <= t).argmax() + 1 if best[-1] <= t else 0 for t in TARGETS]
    assert outcomes.ert()[-1] == math.inf


def test_holm_steps_down_and_keeps_the_order():
    assert holm(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_optimizers_that_solve_a_problem_tie_on_it():
    errors = {"a": np.array([[1e-9], [1.0]]), "b": np.array([[1e-13], [2.0]]), "c": np.array([[1.0], [3.0]])}

    assert mean_ranks(errors) == {"a": 1.25, "b": 1.75, "c": 3}


def test_only_clear_differences_count_as_wins_and_losses():
    runs = np.arange(1.0, 13)
    errors, rival = (
        np.stack([runs, runs, runs + 20, runs, 0 * runs]),
        np.stack([runs + 20, runs + 30, runs, runs + 1, 0 * runs]),
    )

    assert wins_and_losses(errors, rival) == (2, 1)
