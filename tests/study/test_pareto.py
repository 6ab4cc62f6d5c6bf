from hypothesis import given, settings
from hypothesis import strategies as st

from branchwork.store.results import StageResult
from branchwork.study.winner import pareto_front
from support.simulation import MemoryStore, Simulation

SMALL = st.integers(0, 3)


@settings(max_examples=30)
@given(st.lists(st.tuples(SMALL, SMALL, SMALL), min_size=1, max_size=8), st.sampled_from([1, 2]))
def test_the_front_is_each_point_that_no_other_beats_once(points, count):
    objectives = dict(list({"size": "minimize", "speed": "maximize"}.items())[:count])
    results = iter(StageResult(scores=[-a], metrics={"size": -b, "speed": c}) for a, b, c in points)
    fields = {"goal": "minimize", "objectives": objectives, "budget": {"experiments": len(points)}}
    with Simulation(MemoryStore(), **fields) as simulation:
        history = simulation.search(lambda _: next(results), parallel=1).history
    seen = {point[: count + 1] for point in points}
    unbeaten = [p for p in seen if not any(q != p and all(map(int.__ge__, q, p)) for q in seen)]
    found = [points[int(each.id[1:]) - 1][: count + 1] for each in pareto_front(history)]
    assert found == sorted(unbeaten, reverse=True)
