import json
import subprocess
import sys

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from branchwork.config.space import Space
from branchwork.errors import UserError
from branchwork.metabbo.checkpoint import Checkpoint
from branchwork.metabbo.workload import MetaBBO
from branchwork.workloads.protocol import EvaluateRequest, TrainRequest

ITEMS = [{"function": f, "instance": 1, "dim": dim} for f, dim in [(1, 3), (15, 2), (2, 3)]]
SMALL = MetaBBO(evaluations=500, runs=2, training={"episodes": 2, "problems": 3, "hold": 2})


@pytest.fixture
def request_fields(tmp_path):
    items = tmp_path / "items.jsonl"
    items.write_text("".join(f"{json.dumps(item)}\n" for item in ITEMS))

    def fields(name, seed=0, **more):
        folders = {folder: tmp_path / name / folder for folder in ("checkpoint", "artifacts")}
        return {"experiment": name, "params": {}, "seed": seed, "items": items} | folders | more

    return fields


@pytest.fixture
def train(tmp_path, request_fields):
    def run(name, **more):
        request = TrainRequest(**request_fields(name, resume=tmp_path / name / "resume", **more))
        SMALL.train(request)
        return request

    return run


def test_the_test_split_is_scored_beside_baselines_and_leaves_curves(train, request_fields):
    trained = train("a")
    evaluation = SMALL.evaluate(EvaluateRequest(**request_fields("a", split="test")))
    training, anytime = (
        json.loads((trained.artifacts / f"{n}.json").read_text()) for n in ("training", "anytime")
    )

    assert len(evaluation.scores) == len(ITEMS)
    assert evaluation.scores[0] > evaluation.scores[2]  # the sphere and the ellipsoid kept their places
    assert {name: len(scores) for name, scores in evaluation.baselines.items()} == {"untrained": 3, "de": 3}
    assert [episode["episode"] for episode in training["curve"]] == [1, 2]
    assert anytime["evaluations"][-1] == 500
    assert anytime["ecdf"]["winner"][-1] == pytest.approx(np.mean(evaluation.scores), abs=1e-5)
    assert sum(anytime["mean_ranks"].values()) == pytest.approx(1 + 2 + 3)


@pytest.mark.parametrize(
    ("options", "measure"),
    [
        ({"suite": "bbob-noisy", "dim": 2}, None),
        ({"suite": "bbob-largescale", "dim": 20}, None),
        ({"suite": "dtlz", "objectives": 4}, "hypervolume"),
        ({"suite": "niching"}, "peak ratio"),
        ({"suite": "multitask", "dim": 2}, "task targets"),
        ({"suite": "uav", "dim": 6}, "cost ratio"),
    ],
)
def test_every_kind_of_suite_trains_and_is_tested_by_its_measure(options, measure, tmp_path, request_fields):
    workload = MetaBBO(evaluations=300, runs=1, training={"episodes": 1, "problems": 2}, **options)
    splits = workload.make_splits(0)
    items = [splits["train"][0], splits["test"][-1]]
    workload.check_items(items)
    (tmp_path / "items.jsonl").write_text("".join(f"{json.dumps(item)}\n" for item in items))

    workload.train(trained := TrainRequest(**request_fields("a", resume=tmp_path / "resume")))
    evaluation = workload.evaluate(EvaluateRequest(**request_fields("a", split="test")))
    anytime = json.loads((trained.artifacts / "anytime.json").read_text())

    assert Checkpoint.load(trained.checkpoint).provenance.suite == options["suite"]
    assert anytime.get("measure") == measure
    assert anytime["ecdf"]["winner"][-1] == pytest.approx(np.mean(evaluation.scores), abs=1e-5)


def test_the_items_of_bbob_are_written_as_they_always_were():
    assert MetaBBO().make_splits(0)["test"][0] == {"function": 4, "instance": 1, "dim": 10}
    assert list(MetaBBO().make_splits(0)["test"][0]) == ["function", "instance", "dim"]


def test_validation_is_repeatable_and_runs_no_baseline(train, request_fields):
    train("a")
    first, second = (SMALL.evaluate(EvaluateRequest(**request_fields("a", split="val"))) for _ in range(2))

    assert first == second
    assert not first.baselines


def test_a_merge_starts_from_the_mean_of_its_parents(train):
    parents = [train(name, seed=seed).checkpoint for seed, name in enumerate("ab")]
    merged = Checkpoint.load(train("c", parents=parents, params={"lr": 1e-12}).checkpoint)
    a, b = (Checkpoint.load(parent).weights["shared.weight"] for parent in parents)

    assert not np.allclose(a, b)
    np.testing.assert_allclose(merged.weights["shared.weight"], (a + b) / 2, atol=1e-6)


def test_a_parent_from_other_untrained_weights_is_not_averaged_in(train):
    parents = [train(name, root_seed=seed).checkpoint for seed, name in enumerate("ab")]
    merged = Checkpoint.load(train("c", parents=parents, params={"lr": 1e-12}).checkpoint)

    better = Checkpoint.load(parents[0]).weights["shared.weight"]
    np.testing.assert_allclose(merged.weights["shared.weight"], better, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"optimizer": "led"}, "did you mean 'lde'"),
        ({"optimizer": "de"}, "no policy to train"),
        ({"baselines": ["shad"]}, "did you mean 'shade'"),
        ({"training": {"episode": 3}}, "training.episode: unknown key"),
        ({"suite": "zdt", "optimizer": "lde"}, "lde handles only one objective"),
        ({"suite": "uav", "variants": 2}, "only the suite bbob has variants"),
        ({"suite": "bbob-noisy", "skip": [1]}, "has no function 1"),
        ({"dim": 41}, "less than or equal to 40"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(ValidationError, match=cause):
        MetaBBO(**options)


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ({"rate": {"low": 0.1, "high": 1}}, "space.rate: unknown key"),
        ({"gamma": {"low": 0.5, "high": 1.5}}, "space.gamma: should be less than or equal to 1"),
        ({"epochs": {"low": 1, "high": 5}}, "space.epochs: should be a valid integer"),
        ({"reward": {"choices": ["fall", "rise"]}}, "not 'rise'"),
        ({"hold": {"choices": [1, 2]}}, "also fixed"),
    ],
)
def test_a_space_that_training_cannot_use_is_refused(space, cause):
    with pytest.raises(UserError, match=cause):
        SMALL.check_space(TypeAdapter(Space).validate_python(space))


def test_a_bad_item_is_refused_by_name():
    with pytest.raises(UserError, match="'function': 25"):
        SMALL.check_items([*ITEMS, {"function": 25, "instance": 1, "dim": 2}])


def test_checking_a_campaign_loads_no_torch():
    script = (
        "import sys; from branchwork.metabbo.workload import MetaBBO; workload = MetaBBO();"
        "workload.check_items(workload.make_splits(0)['train']); print({'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
