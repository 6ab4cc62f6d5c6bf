from collections import Counter

import pytest

from branchwork.config.campaign import Plugin
from branchwork.errors import UserError
from branchwork.search import Standing
from branchwork.search.schedulers import UCB, Candidate, RandomTrace, Softmax, build_scheduler


def standings(*merits, proposed=(5, 5, 5)):
    return [
        Standing(trace=trace, proposed=count, in_flight=0, merit=merit)
        for trace, (merit, count) in enumerate(zip(merits, proposed, strict=True))
    ]


def picks(scheduler, traces):
    return Counter(scheduler.pick(traces, seed) for seed in range(600))


def test_softmax_favours_the_better_trace_whatever_the_unit():
    counts = picks(Softmax(), standings(0.1, 0.9, 0.5))
    assert counts[1] > counts[2] > counts[0] > 0
    assert picks(Softmax(), standings(1e8, 9e8, 5e8)) == counts


def test_a_cold_softmax_is_greedy():
    assert picks(Softmax(temperature=1e-9), standings(0.1, 0.9, None)) == {1: 600}


def test_ucb_leaves_the_best_trace_once_it_has_had_its_visits():
    assert UCB().pick(standings(0.1, 0.9, 0.8), 0) == 1
    assert UCB().pick(standings(0.1, 0.9, 0.8, proposed=(5, 9, 5)), 0) == 2


def test_random_spreads_evenly():
    assert min(picks(RandomTrace(), standings(0, 1, 2)).values()) > 160


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("round_robin", "did you mean 'round-robin'"),
        ({"kind": "softmax", "temp": 1}, "search.scheduler.temp: unknown key"),
        ({"kind": "softmax", "temperature": 0}, "temperature: should be greater than 0"),
        ("nowhere:Thing", "cannot load nowhere:Thing"),
        ("json:JSONDecoder", "has no method pick"),
    ],
)
def test_a_bad_scheduler_is_refused(spec, message):
    with pytest.raises(UserError, match=message):
        build_scheduler(Plugin.model_validate(spec))


def test_pareto_draws_by_the_items_on_which_a_candidate_leads():
    scores = {"wide": [1, 1, 1, 0], "copy": [1, 1, 1, 0], "narrow": [0, 0, 0, 1], "covered": [1, 0, 0, 0]}
    candidates = [Candidate(id, 0, (), {}, True, sum(own), own.copy) for id, own in scores.items()]
    scheduler = build_scheduler(Plugin(kind="pareto"))
    drawn = Counter(id for seed in range(2000) for id in scheduler.choose_parents(candidates, seed))
    assert drawn.keys() == {"wide", "narrow"}
    assert drawn["wide"] / 2000 == pytest.approx(0.75, abs=0.03)
