import cocoex
import numpy as np
import pytest
import torch

from branchwork.errors import UserError
from branchwork.metabbo.items import FEW_FUNCTIONS, Item, grid, named_split
from branchwork.metabbo.problems.bbob import Bbob, batched_objective
from branchwork.metabbo.problems.instances import draw
from branchwork.metabbo.suites.lookup import bbob

CPU = torch.device("cpu")


@pytest.mark.parametrize("function", range(1, 25))
def test_every_function_equals_cocos_inside_and_outside_the_bounds(function):
    rng = np.random.default_rng(function)
    for instance, dim in [(1, 2), (2, 3), (15, 5), (1, 10), (5, 10), (71, 17), (3, 20), (1000, 33), (4, 40)]:
        oracle = cocoex.BareProblem("bbob", function, dim, instance)
        problem, best = bbob(function, instance, dim), draw(function, instance, dim)["x_opt"]
        inside, outside = rng.uniform(-5, 5, (12, dim)), rng.uniform(-9, 9, (12, dim))
        near = best + np.logspace(-9, 0, 10)[:, None] * rng.normal(size=(10, dim))
        points = np.vstack([inside, outside, near, best, np.zeros(dim)])

        expected = [oracle(point) for point in points]

        np.testing.assert_allclose(problem(torch.from_numpy(points)), expected, rtol=1e-9, atol=0)
        assert problem.optimum == pytest.approx(oracle.best_value(), abs=1e-9)


@pytest.mark.parametrize("shape", [(), (7,), (2, 3, 4), (0,)])
def test_leading_axes_are_kept(shape):
    assert bbob(21, 1, 5)(torch.zeros(*shape, 5, dtype=torch.float64)).shape == shape


@pytest.mark.parametrize("function", range(1, 25))
def test_values_stay_on_the_device_of_the_points(function):
    assert bbob(function, 1, 3)(torch.zeros(2, 3, dtype=torch.float64, device="meta")).is_meta


def test_a_mixed_batch_gives_each_row_its_own_problem():
    items = grid(range(1, 25), [1, 2], 4, variants=1)[::-1]
    points = torch.from_numpy(np.random.default_rng(0).uniform(-5, 5, (len(items), 3, 4)))

    one_by_one = torch.stack([Bbob(item.key)(row) for item, row in zip(items, points, strict=True)])

    torch.testing.assert_close(
        batched_objective([item.key for item in items], CPU)(points), one_by_one, rtol=1e-9, atol=0
    )


@pytest.mark.parametrize("function", FEW_FUNCTIONS)
def test_a_variant_is_another_problem_with_the_same_optimum(function):
    plain = bbob(function, 1, 5)
    best = torch.from_numpy(draw(function, 1, 5)["x_opt"])
    points = torch.from_numpy(np.random.default_rng(0).uniform(-5, 5, (50, 5)))
    for variant in range(1, 6):
        distorted = Bbob(Item(function=function, instance=1, dim=5, variant=variant).key)
        assert float(distorted(best)) == pytest.approx(plain.optimum, abs=1e-9)
        assert (distorted(points) >= plain.optimum).all()
        assert not torch.allclose(distorted(points), plain(points))


@pytest.mark.parametrize(
    ("arguments", "cause"), [((25, 1, 10), "function"), ((1, 0, 10), "instance"), ((1, 1, 1), "dim")]
)
def test_a_problem_outside_the_suite_is_refused(arguments, cause):
    with pytest.raises(UserError, match=cause):
        bbob(*arguments)


def test_points_of_another_dimension_are_refused():
    with pytest.raises(UserError, match=r"\(\.\.\., 10\)"):
        bbob(1, 1, 10)(torch.zeros(10, 5))


@pytest.mark.parametrize(
    ("name", "trained", "tested"), [("difficult", 8, 16), ("easy", 16, 8), ("instances", 24, 24)]
)
def test_named_splits_share_no_problem(name, trained, tested):
    split = named_split(name, 10, variants=2)
    train, val, test = ({(item.function, item.instance) for item in items} for items in split.values())
    functions = [{function for function, _ in part} for part in (train, val, test)]

    assert len(train | val | test) == len(train) + len(val) + len(test)
    assert [len(part) for part in functions] == [trained, trained, tested]
    assert len(functions[0] | functions[2]) == 24
    assert not any(item.variant for item in split["test"])
