import numpy as np
import pytest
from scipy import stats

from support.simulation import MemoryStore, Simulation

RNG = np.random.default_rng(0)
DIFFICULTY, NOISE = RNG.normal(0, 10, 200), RNG.normal(0, 1, 200)
NOISE -= NOISE.mean()


def second_of(first, second, **fields):
    search = {"traces": 1} | fields.pop("search", {})
    with Simulation(MemoryStore(), search=search, **fields) as run:
        run.finish(run.propose().id, list(first))
        return run.finish(run.propose().id, list(second))


def test_the_interval_of_the_gain_is_the_paired_t_tests():
    recorded = second_of(DIFFICULTY, DIFFICULTY + NOISE + 0.5)
    gain, expected = recorded.gain, stats.ttest_1samp(NOISE + 0.5, 0).confidence_interval()
    assert (gain.mean, gain.low, gain.high) == pytest.approx((0.5, *expected), abs=0.005)
    assert recorded.paired


def test_many_items_give_the_interval_of_the_standard_error():
    noise = np.tile(NOISE, 50)
    gain = second_of(np.zeros_like(noise), noise).gain
    assert gain.high == pytest.approx(1.96 * stats.sem(noise), rel=0.1)


@pytest.mark.parametrize(
    ("shift", "confidence", "status"),
    [(0.02, None, "accepted"), (0.02, 0.9, "rejected"), (0.3, 0.9, "accepted"), (-0.02, None, "rejected")],
)
def test_confidence_turns_away_a_gain_that_noise_explains(shift, confidence, status):
    assert (
        second_of(DIFFICULTY, DIFFICULTY + NOISE + shift, search={"confidence": confidence}).status == status
    )


def test_a_tie_is_rejected():
    assert second_of([1, 2], [2, 1]).status == "rejected"


def test_a_lower_score_is_a_positive_gain_when_minimizing():
    recorded = second_of([3, 4], [1, 2], goal="minimize")
    assert (recorded.status, recorded.score, recorded.gain.mean) == ("accepted", 1.5, 2)


def test_a_single_score_has_no_interval():
    assert second_of([1], [2]).gain.model_dump() == {"mean": 1, "low": None, "high": None}


def test_unequal_counts_are_compared_unpaired_and_say_so():
    recorded = second_of([0, 1, 2, 1, 1], [5, 6, 7, 8, 6, 7])
    assert recorded.gain.low < recorded.gain.mean == 5.5 < recorded.gain.high
    assert not recorded.paired


def test_rounding_is_no_gain():
    recorded = second_of([0.3] * 8, [0.1 + 0.2] * 8)
    assert (recorded.status, recorded.gain.mean, recorded.gain.low) == ("rejected", 0, 0)
