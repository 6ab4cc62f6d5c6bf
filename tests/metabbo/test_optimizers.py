"""What every optimizer must do, and what each is known for."""

import math

import cma
import numpy as np
import pytest
import torch

from branchwork.errors import UserError
from branchwork.metabbo import Arena, bbob, from_function, optimizer, run
from branchwork.metabbo.optimizers.bipop import BIPOP
from branchwork.metabbo.optimizers.cma_update import _defaults
from branchwork.metabbo.optimizers.de import Population
from branchwork.metabbo.optimizers.lshade import LSHADE
from branchwork.metabbo.optimizers.protocol import pick
from branchwork.metabbo.problems.batch import ProblemBatch
from branchwork.metabbo.registry import DESIGNED, LEARNED, MULTI_OBJECTIVE
from branchwork.metabbo.runs import Runs

every_optimizer = pytest.mark.parametrize("name", [*DESIGNED, *LEARNED])


def recording(f, bounds):
    seen = []

    def record(points):
        seen.append(points)
        return f(points)

    return from_function(record, bounds, optimum=0, batched=True), seen


def sphere(points):
    return (points - 0.3).square().sum(1)


@every_optimizer
@pytest.mark.parametrize("budget", [1, 7, 1037])
def test_the_budget_is_spent_exactly_and_within_the_bounds(name, budget):
    problem, seen = recording(lambda x: x.sum(1), [(-1, 2), (0.1, 0.3), (7, 7)])
    outcomes = run(optimizer(name), [problem] * 2, budget)
    points = torch.cat(seen)

    assert len(points) == 2 * budget == 2 * outcomes.evaluations
    assert (points >= points.new_tensor([-1, 0.1, 7])).all()
    assert (points <= points.new_tensor([2, 0.3, 7])).all()
    assert outcomes.errors.min() == float(points.sum(1).min())


@every_optimizer
def test_a_seed_decides_everything_and_no_global_state_is_touched(name):
    before = torch.get_rng_state()
    first, again, other = (run(optimizer(name), [bbob(15, 1, 4)] * 2, 400, seed).curves for seed in (1, 1, 2))

    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


@every_optimizer
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_nan_and_infinity_rank_last(name, bad):
    problem, seen = recording(lambda x: sphere(x).masked_fill(x[:, 0] < 0, bad), [(-1, 1)] * 2)
    errors = run(optimizer(name), [problem] * 5, 600).errors

    assert (np.isfinite(errors) & (errors >= 0)).all()
    assert np.median(errors) < 0.02
    assert torch.cat(seen).isfinite().all()


@every_optimizer
@pytest.mark.parametrize("constant", [0.0, math.nan])
def test_a_flat_function_of_one_variable_breaks_nothing(name, constant):
    problem, seen = recording(lambda x: torch.full((len(x),), constant), [(0, 1)])

    assert run(optimizer(name), [problem], 400).errors[0] == (0 if constant == 0 else math.inf)
    assert torch.cat(seen).isfinite().all()


@pytest.mark.parametrize("name", [name for name in DESIGNED | LEARNED if name != "random"])
def test_it_beats_random_search(name):
    found, floor = (run(optimizer(n), [bbob(1, 1, 5)] * 4, 3000).errors for n in (name, "random"))

    assert np.median(found) < np.median(floor) / 10


@pytest.mark.parametrize(("dim", "population"), [(2, 6), (10, 10), (10, 80), (40, 15)])
def test_cmaes_has_the_weights_and_rates_of_pycma(dim, population):
    theirs = cma.CMAEvolutionStrategy([0] * dim, 1, {"popsize": population, "verbose": -9}).sp
    weights, (_, c_c, c_1, c_mu, *_) = _defaults(dim, population)

    np.testing.assert_allclose(weights, theirs.weights, atol=1e-9)
    np.testing.assert_allclose([c_c, c_1, c_mu], [theirs.cc, theirs.c1, theirs.cmu])


def test_cmaes_solves_an_ill_conditioned_ellipsoid_about_as_soon_as_pycma():
    problem = bbob(2, 1, 5)
    options = {"ftarget": problem.optimum + 1e-8, "verbose": -9, "seed": math.nan}
    rng = np.random.default_rng(0)
    peer = cma.CMAEvolutionStrategy([1] * 5, 2, options | {"randn": lambda *shape: rng.normal(size=shape)})
    peer.optimize(lambda x: float(problem(torch.tensor(x))))

    times = run(optimizer("cmaes"), [problem] * 8, 2000).hits[:, -1]

    assert np.median(np.where(times, times, np.inf)) == pytest.approx(peer.countevals, rel=0.3)


@pytest.mark.parametrize("name", ["cmaes", "bipop"])
def test_compiled_cmaes_takes_the_steps_of_the_one_in_torch(name, monkeypatch):
    problems = [bbob(7, 1, 2), bbob(10, 1, 2)]  # on the first one's plateaus, bipop soon restarts
    compiled = run(optimizer(name), problems, 500).curves
    monkeypatch.setattr("branchwork.metabbo.optimizers.cma_kernel.MOST_VARIABLES", 0)

    np.testing.assert_allclose(compiled, run(optimizer(name), problems, 500).curves, rtol=1e-4, atol=1e-9)


def test_compiled_trials_are_the_crossover_of_the_mutants():
    twins = [Population.scatter(Arena(3, 4, 1, torch.Generator().manual_seed(0)), 6) for _ in range(2)]
    arena = Arena(3, 4, 1, torch.Generator().manual_seed(1))
    archive, (F, CR) = arena.uniform(3, 2, 4), arena.uniform(2, 3, 6)
    vectors = [arena.integers(pool, 3, 6) for pool in (6, 6, 6, 8)]
    base, toward, plus, minus = (pick(torch.cat([twins[0].x, archive], 1), index) for index in vectors)

    expected = twins[0].cross(base + F[..., None] * (toward - base + plus - minus), CR[..., None])

    torch.testing.assert_close(twins[1].trials(vectors, F, CR, archive), expected)


@every_optimizer
def test_the_registry_knows_which_handle_several_objectives(name):
    assert getattr(optimizer(name), "multi_objective", False) == (name in MULTI_OBJECTIVE)


@pytest.mark.parametrize("name", ["madde", "jde21", "nlshade"])
def test_the_competition_winners_solve_a_separable_rastrigin_better_than_plain_de(name):
    found, plain = (run(optimizer(n), [bbob(3, 1, 10)] * 3, 12_000).errors for n in (name, "de"))

    assert np.median(found) < np.median(plain) / 2


def test_bipop_restarts_with_large_and_small_populations():
    runs = Runs(BIPOP(), ProblemBatch([bbob(15, 1, 2)] * 16, torch.device("cpu")), 3000, seed=0)
    regimes = set()
    while not runs.done:
        runs.advance()
        blocks = runs.state.strategies.gaussians.blocks.tolist()
        regimes |= set(zip(runs.state.regimes.is_large.tolist(), blocks, strict=True))

    assert {(False, 1), (True, 2), (True, 4)} <= regimes


def test_lshade_shrinks_from_eighteen_a_variable_to_four():
    runs = Runs(LSHADE(), ProblemBatch([bbob(1, 1, 3)], torch.device("cpu")), 1000, seed=0)
    sizes = [runs.advance()[1].shape[1]]
    while not runs.done:
        runs.advance()
        sizes.append(runs.state.population.size)

    assert (sizes[0], sizes[-1]) == (54, 4)
    assert sizes == sorted(sizes, reverse=True)


def test_partners_are_distinct_and_evenly_drawn():
    population = Population.scatter(Arena(4000, 2, 1, torch.Generator().manual_seed(0)), 5)
    partners = population.partners(5, 5, 5)
    everyone = torch.stack([torch.arange(5).expand(4000, 5), *partners], 2)

    assert (everyone.sort(2).values.diff(dim=2) > 0).all()
    assert partners[2][:, 2].bincount().tolist() == pytest.approx([1000, 1000, 0, 1000, 1000], rel=0.1)


def test_an_optimizer_that_asks_for_the_wrong_shape_is_told_so():
    class Flat:
        def start(self, arena):
            return arena

        def ask(self, arena):
            return arena.uniform(10, arena.dim)

    with pytest.raises(UserError, match=r"shape \(1, n, 2\)"):
        run(Flat(), [bbob(1, 1, 2)], 10)
