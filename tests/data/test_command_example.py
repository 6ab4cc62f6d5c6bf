"""The script of `example:command`, driven by requests as the `command` workload makes them."""

import json
import runpy
from importlib.resources import files
from statistics import mean

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.datasets import load_digits

from branchwork.data import split_dataset

EXAMPLE = files("branchwork") / "examples/command"


@pytest.fixture
def script():
    """The script's own globals, so that a test can change its constants."""
    return runpy.run_path(str(EXAMPLE / "step.py"))["train"].__globals__


@pytest.fixture
def request_for(tmp_path, save):
    splits = split_dataset(EXAMPLE / "rows.json", ratio="6:2:2")

    def request_for(experiment, split="train", *, seed=0, parents=()):
        folders = {key: tmp_path / experiment / key for key in ("checkpoint", "resume")}
        for folder in folders.values():
            folder.mkdir(parents=True, exist_ok=True)
        return {
            "params": {"lr": 0.2, "weight_decay": 1e-4, "batch_size": 32},
            "seed": seed,
            "items": save(f"{split}.jsonl", splits.jsonl(split)),
            "parents": [tmp_path / parent / "checkpoint" for parent in parents],
            "result": tmp_path / experiment / "result.json",
            **folders,
        }

    return request_for


def weights(request):
    return load_file(request["checkpoint"] / "model.safetensors")


def test_its_items_are_all_of_scikit_learns_digits(script, save):
    rows = json.loads((EXAMPLE / "rows.json").read_text())
    images, labels = script["read_digits"]({"items": save("all.jsonl", rows)})
    np.testing.assert_equal((images * 16, labels), load_digits(return_X_y=True))


def test_it_learns_the_digits(script, request_for):
    script["train"](request_for("root"))
    script["evaluate"](request := request_for("root", "val"))
    scores = json.loads(request["result"].read_text())["scores"]
    assert len(scores) == 360
    assert mean(scores) > 0.85


def test_a_merge_starts_from_the_mean_of_its_parents(script, request_for):
    script["train"](first := request_for("first", seed=1))
    script["train"](second := request_for("second", seed=2))
    script["EPOCHS"] = 0
    script["train"](merge := request_for("merge", parents=["first", "second"]))
    np.testing.assert_allclose(weights(merge)["w1"], (weights(first)["w1"] + weights(second)["w1"]) / 2)


def test_a_resumed_run_repeats_no_epoch_and_ends_as_an_unbroken_one(script, request_for, capsys):
    script["train"](unbroken := request_for("unbroken"))
    log = capsys.readouterr().out
    for epochs in (2, script["EPOCHS"]):
        script["EPOCHS"] = epochs
        script["train"](resumed := request_for("resumed"))
    assert capsys.readouterr().out == log
    np.testing.assert_equal(weights(resumed), weights(unbroken))
