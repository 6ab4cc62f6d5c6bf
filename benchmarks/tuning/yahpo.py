"""Tuning problems from YAHPO Gym: networks that predict the results of real training runs.

The data is by Pfisterer, Schneider, Moosbauer, Binder and Bischl (AutoML 2022, Apache 2.0), at
github.com/slds-lmu/yahpo_data. The runs behind `lcbench` are by Zimmer, Lindauer and Hutter.

Regret is 0 at a task's best known score, and 1 at the median score of random settings. Both figures are in
`reference.json`, as `Task.estimate_reference` gave them. A task that is not listed there is estimated on use.
"""

import json
import os
import zlib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Params = dict[str, Any]
EPOCHS = 52


class Scenario(NamedTuple):
    """What the data's JSON files leave out: the order of the network's inputs and outputs."""

    numeric: str
    categorical: str
    task_input: str
    whole_training: Params
    score_output: int


SCENARIOS = {
    "lcbench": Scenario(
        "epoch batch_size learning_rate momentum weight_decay num_layers max_units max_dropout",
        "OpenML_task_id",
        "OpenML_task_id",
        {"epoch": EPOCHS},
        1,
    ),
    "rbv2_rpart": Scenario(
        "cp maxdepth minbucket minsplit trainsize repl",
        "task_id num.impute.selected.cpo",
        "task_id",
        {"trainsize": 1, "repl": 10},
        0,
    ),
    "rbv2_xgboost": Scenario(
        "nrounds eta gamma lambda alpha subsample max_depth min_child_weight colsample_bytree "
        "colsample_bylevel rate_drop skip_drop trainsize repl",
        "task_id booster num.impute.selected.cpo",
        "task_id",
        {"trainsize": 1, "repl": 10},
        0,
    ),
}


@cache
def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())


@cache
def _network(path: Path) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, one_thread)


def is_active(axis: dict[str, Any], params: Params) -> bool:
    return all(params.get(parent) in values for parent, values in axis.get("when", {}).items())


@dataclass(frozen=True)
class Task:
    """One data set of the scenario in `folder`. Higher scores are better."""

    folder: Path
    id: str

    @property
    def scenario(self) -> Scenario:
        return SCENARIOS[self.folder.name]

    @cached_property
    def space(self) -> dict[str, dict[str, Any]]:
        """As in a campaign file."""
        described = _json(self.folder / "config_space.json")
        fixed = {self.scenario.task_input, *self.scenario.whole_training}
        space = {each["name"]: _axis(each) for each in described["hyperparameters"]}
        for condition in described["conditions"]:
            values = condition["values"] if condition["type"] == "IN" else [condition["value"]]
            space[condition["child"]]["when"] = {condition["parent"]: values}
        return {name: axis for name, axis in space.items() if name not in fixed}

    def seed(self, repeat: int) -> int:
        """A search's seed. It differs between tasks, so that they do not share their first points."""
        return zlib.crc32(f"{self.folder.name} {self.id} {repeat}".encode()) >> 1

    def scores(self, settings: list[Params]) -> np.ndarray:
        scenario, codes = self.scenario, _json(self.folder / "encoding.json")
        rows = [scenario.whole_training | {scenario.task_input: self.id} | each for each in settings]
        numbers = [[row.get(name, 0) for name in scenario.numeric.split()] for row in rows]
        labels = [[codes[n][row.get(n, "#na#")] for n in scenario.categorical.split()] for row in rows]
        inputs = {"x_cont": np.float32(numbers), "x_cat": np.int32(labels)}
        return _network(self.folder / "model.onnx").run(None, inputs)[0][:, scenario.score_output]

    def curve(self, params: Params) -> list[float]:
        """The score after each epoch. A scenario without epochs has one point."""
        if "epoch" not in self.scenario.whole_training:
            return self.scores([params]).tolist()
        return self.scores([params | {"epoch": epoch + 1} for epoch in range(EPOCHS)]).tolist()

    def regret(self, score: float) -> float:
        best, median = self._reference
        return round(max(0, (best - score) / (best - median)), 6)

    def estimate_reference(self) -> tuple[float, float]:
        """The best known score, and the median of 3,000 random settings.

        The best is that of those settings and of 12 generations of 250 more. Each of these has two parents
        among the best 30. A number comes from the first (50%), the second (35%) or a new draw (15%), and a
        choice from the first.
        """
        rng = np.random.default_rng(0)
        settings = [self._random_setting(rng) for _ in range(3000)]
        scores = self.scores(settings)
        median = np.median(scores)
        for _ in range(12):
            elite = np.argsort(-scores)[:30]
            draws = [self._random_setting(rng) for _ in range(250)]
            families = [[*(settings[elite[rng.integers(30)]] for _ in range(2)), draw] for draw in draws]
            children = [dict(family[0]) for family in families]
            for child, family in zip(children, families, strict=True):
                for name in [name for name in child if "low" in self.space[name]]:
                    child[name] = family[rng.choice(3, p=[0.5, 0.35, 0.15])].get(name, child[name])
            settings += children
            scores = np.concatenate([scores, self.scores(children)])
        return float(scores.max()), float(median)

    @cached_property
    def _reference(self) -> tuple[float, float]:
        listed = _json(Path(__file__).with_name("reference.json")).get(self.folder.name, {})
        return listed.get(self.id) or self.estimate_reference()

    def _random_setting(self, rng: np.random.Generator) -> Params:
        drawn = {name: _random_value(axis, rng) for name, axis in self.space.items()}
        return {name: value for name, value in drawn.items() if is_active(self.space[name], drawn)}


def _axis(described: dict[str, Any]) -> dict[str, Any]:
    if described["type"] == "categorical":
        return {"choices": described["choices"]}
    kind = described["type"].removeprefix("uniform_")
    return {"type": kind, "low": described["lower"], "high": described["upper"], "log": described["log"]}


def _random_value(axis: dict[str, Any], rng: np.random.Generator) -> Any:
    if choices := axis.get("choices"):
        return choices[rng.integers(len(choices))]
    low, high = axis["low"], axis["high"]
    number = float(np.exp(rng.uniform(np.log(low), np.log(high))) if axis["log"] else rng.uniform(low, high))
    return round(number) if axis["type"] == "int" else number


def tasks_of(folder: Path, half: str) -> list[Task]:
    """Every other task of a scenario: `design` starts with the first, and `kept-out` with the second."""
    described = {each["name"]: each for each in _json(folder / "config_space.json")["hyperparameters"]}
    ids = described[SCENARIOS[folder.name].task_input]["choices"]
    return [Task(folder, id) for id in ids[("design", "kept-out").index(half) :: 2]]
