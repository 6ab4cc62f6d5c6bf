"""Each suite's measure, and what a run on each kind of problem is told."""

import moocore
import numpy as np
import pytest
import torch
from pymoo.indicators.hv import HV
from pymoo.indicators.igd import IGD
from pymoo.operators.survival.rank_and_crowding.metrics import calc_crowding_distance
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting
from scipy.stats import mannwhitneyu

from branchwork.errors import UserError
from branchwork.metabbo import Item, optimizer, problem, run
from branchwork.metabbo.items import named_split
from branchwork.metabbo.optimizers.nsga2 import best_first
from branchwork.metabbo.suites.registry import BUILT_IN
from branchwork.metabbo.targets import milestones


class Scripted:
    """Asks for the given points of the unit cube, seven at a time, and keeps what it is told."""

    multi_objective = True

    def __init__(self, points):
        self.blocks, self.told = list(torch.as_tensor(points).split(7)), []

    def start(self, arena):
        return arena

    def ask(self, arena):
        return self.blocks.pop(0).repeat(arena.runs, 1, 1)

    def tell(self, arena, points, values):
        self.told.append(values)


def unit(one, points):
    low, high = torch.tensor(one.bounds, dtype=torch.float64).T
    return (points - low) / (high - low)


@pytest.mark.parametrize(("objectives", "tolerance"), [(2, 1e-9), (3, 1e-9), (5, 0.01)])
def test_hypervolume_and_igd_are_pymoos_of_the_points_so_far(objectives, tolerance):
    one = problem("dtlz", 2, 1, objectives + 1, objectives=objectives)
    points = np.random.default_rng(0).uniform(size=(700, objectives + 1))
    outcomes, values = run(Scripted(points), [one], 700), one(torch.tensor(points)).numpy()
    hypervolume = HV(ref_point=np.full(objectives, 1.1))

    for place in (12, -1):
        seen = values[: milestones(700)[place]]
        expected = hypervolume(moocore.filter_dominated(seen)) / 1.1**objectives
        assert outcomes.own.scores[0, place] == pytest.approx(expected, rel=tolerance)
        assert outcomes.curves[0, place] == pytest.approx(IGD(one.front.numpy())(seen), rel=1e-9)


def test_a_peak_counts_once_and_at_the_accuracies_that_it_meets():
    one = problem("niching", 2)  # -sin(5πx)^6: 0.001 from a peak, the error is 7.4e-4
    outcomes = run(Scripted(np.array([[0.1], [0.1], [0.1001], [0.301], [0.6]])), [one], 5)

    assert outcomes.scores[0] == pytest.approx((5 + 3) / 25)
    assert outcomes.own.details["peak_ratio_1e-4"][0] == 1 / 5


def test_the_optimizer_is_told_noise_but_is_scored_without_it():
    one, scripted = problem("bbob-noisy", 107, 1, 2), Scripted(np.full((14, 2), 0.5))
    outcomes = run(scripted, [one] * 2, 14)

    assert len(torch.cat(scripted.told, 1).unique()) == 28
    assert outcomes.errors.tolist() == [float(one.noise_free(torch.zeros(2))) - one.optimum] * 2


def test_the_seed_of_a_run_decides_its_noise():
    one = problem("bbob-noisy", 108, 1, 3)
    first, again = (run(optimizer("de"), [one] * 2, 300, seed=1).errors for _ in range(2))

    assert first.tolist() == again.tolist()


@pytest.mark.parametrize(("function", "shared"), [(1, 6), (3, 6), (5, 3), (6, 3), (7, 0), (9, 0)])
def test_a_pairs_optima_overlap_as_published(function, shared):
    optima = []
    for task in problem("multitask", function, 2, 6).tasks:
        lowest_at = {"rosenbrock": 1, "schwefel": 420.968746359982}.get(task.base, 0)
        best = np.zeros(6)
        best[: len(task.shift)] = task.shift + task.rotation.T @ np.full(len(task.shift), lowest_at)
        assert float(task(torch.tensor(best))) == pytest.approx(task.optimum, abs=1e-9)
        optima.append(unit(task, torch.tensor(best)))

    assert int(torch.isclose(*optima).sum()) == shared


def test_each_task_gets_the_budget_and_an_error_of_its_own():
    one, points = problem("multitask", 13, 1, 3), np.random.default_rng(0).uniform(size=(20, 3))
    outcomes = run(Scripted(points), [one] * 2, 20)
    expected = one(torch.tensor(points)).amin(0) - torch.tensor([task.optimum for task in one.tasks])

    np.testing.assert_allclose([column[1] for column in outcomes.own.details.values()], expected)


def test_mfea_gains_from_mating_across_tasks_whose_optima_coincide():
    mfea, problems = type(optimizer("mfea")), [problem("multitask", 2, 1, 20)] * 8
    together, apart = (run(mfea(rmp=rmp), problems, 3000).own.details["task_1"] for rmp in (0.3, 0))

    assert mannwhitneyu(together, apart, alternative="less").pvalue < 0.01


@pytest.mark.parametrize("name", ["nsga2", "moead"])
def test_the_multi_objective_optimizers_come_close_to_the_front(name):
    outcomes = run(optimizer(name), [problem("zdt", 1, 1, 5)] * 2, 2500)

    assert (outcomes.scores > 0.7).all()  # the whole front has (1.21 - 1/3) / 1.21 = 0.7245


def test_nsga2_ranks_as_pymoo_does():
    values = np.random.default_rng(0).uniform(size=(60, 3))
    expected = []
    for front in NonDominatedSorting().do(values):
        distances = calc_crowding_distance(values[front])
        expected += [set(front[distances == distance]) for distance in sorted(distances, reverse=True)]

    order = best_first(torch.tensor(values)[None])[0].tolist()

    assert all(point in tied for point, tied in zip(order, expected, strict=True))


def test_a_drones_cost_on_flat_ground_worked_out_by_hand():
    one = problem("uav", 1, 1, 6)
    start, end, threats = map(one.start.new_tensor, ([100, 100, 150], [100, 400, 150], [[125, 150, 20]]))
    flat = type(one)(one.ground * 0, threats, start, end, legs=2)
    straight, through_the_threat = [100, 0, 0, 100, 0, 0], [50, 0, 0.5, 100, 0, 0]

    assert float(flat(torch.tensor(straight))) == pytest.approx(5 * 300 + (20 + 1 + 10 - 25))
    assert float(flat(torch.tensor(through_the_threat))) > 2e4
    assert flat.lower_bound == 1500


@pytest.mark.parametrize("suite", BUILT_IN)
def test_difficult_tests_on_other_functions_and_items_survive_a_dump(suite):
    split = named_split("difficult", None, suite=suite)
    trained = {item.function for item in split["train"] + split["val"]}
    tested = {item.function for item in split["test"]}
    item = split["test"][0]

    assert sorted([*trained, *tested]) == list(BUILT_IN[suite].functions)
    assert not set(split["train"]) & set(split["val"])
    assert Item.model_validate_json(item.model_dump_json()) == item
    assert item.model_dump()["suite"] == suite


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("zdt", 5), "function: should be one of 1, 2, 3, 4, 6, not 5"),
        (("zdt", 1, 2), "instance: should be 1"),
        (("wfg", 2, 1, 7), r"dim: should be one of 6, 8, \.\.\. 1000 for wfg function 2"),
        (("uav", 1, 1, 31), "dim"),
        (("cec", 1), "unknown suite"),
    ],
)
def test_a_problem_that_a_suite_lacks_is_refused(arguments, cause):
    with pytest.raises(UserError, match=cause):
        problem(*arguments)


def test_an_optimizer_of_one_objective_is_refused_several():
    with pytest.raises(UserError, match="2 objectives"):
        run(optimizer("de"), [problem("zdt", 1)], 100)
