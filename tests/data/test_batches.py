import json
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchwork.data import BatchPlanner
from branchwork.errors import UserError


@settings(max_examples=50)
@given(st.integers(1, 30), st.integers(1, 12), st.none() | st.integers(1, 5), st.integers(1, 3))
def test_an_epoch_has_full_batches_and_covers_the_items_before_any_repeat(count, size, steps, accumulation):
    plan = BatchPlanner(range(count), batch_size=size, seed=0, steps=steps, accumulation=accumulation).plan(0)
    drawn = [item for batch in plan for item in batch.payload]
    assert all(batch.size == len(batch.payload) == size for batch in plan)
    assert len(set(drawn[:count])) == min(count, len(drawn))
    if steps is None:
        assert count <= len(drawn) < count + size * accumulation
    else:
        assert len(plan) == steps * accumulation


def test_a_plan_depends_only_on_the_seed_and_the_epoch():
    def planner(seed):
        return BatchPlanner(range(20), batch_size=20, seed=seed)

    used = planner(0)
    list(islice(used, 7))
    assert used.plan(3) == planner(0).plan(3)
    orders = {planner(seed).plan(epoch)[0].payload for seed in (0, 1) for epoch in (0, 1)}
    assert len(orders | {tuple(range(20))}) == 5


def test_iteration_goes_through_the_epochs_in_turn():
    planner = BatchPlanner("abcde", batch_size=2, seed=0)
    assert list(islice(planner, 6)) == planner.plan(0) + planner.plan(1)


@pytest.mark.parametrize("drawn", [0, 2, 3, 7])
def test_a_position_saved_as_json_resumes_the_same_batches(drawn):
    first, second = (BatchPlanner("abcde", batch_size=2, seed=0) for _ in range(2))
    list(islice(first, drawn))
    next(second)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert list(islice(second, 5)) == list(islice(first, 5))


def test_a_simulator_gets_fresh_seeds_and_no_payload():
    batches = list(islice(BatchPlanner(None, batch_size=8, steps=3, seed=0), 9))
    assert {(batch.phase, batch.size, batch.payload) for batch in batches} == {("train", 8, ())}
    assert len({batch.seed for batch in batches}) == 9


def test_evaluation_takes_a_split_in_order_up_to_the_limit():
    planner = BatchPlanner(None, batch_size=2, seed=0)
    batches = planner.evaluation("valid_seen", "abcdefg", limit=5)
    assert [batch.payload for batch in batches] == [("a", "b"), ("c", "d"), ("e",)]
    assert {(batch.phase, batch.split) for batch in batches} == {("eval", "val")}
    assert [batch.size for batch in planner.evaluation("test", "abc", limit=9)] == [2, 1]
    assert [batch.size for batch in planner.evaluation("test", None, limit=3)] == [2, 1]


def test_plans_that_cannot_be_made_are_refused():
    with pytest.raises(UserError, match="no training items"):
        BatchPlanner([], batch_size=1, seed=0)
    with pytest.raises(UserError, match="steps must be at least 1, not 0"):
        BatchPlanner([1], batch_size=1, steps=0, seed=0)
    with pytest.raises(UserError, match="needs a limit"):
        BatchPlanner(None, batch_size=1, seed=0).evaluation("val", None)
