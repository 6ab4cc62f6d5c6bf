"""Eight small training tasks. A model is a tuple of arrays, and every score is a loss.

The digits are scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI repository, 1998). The regression is the first of Friedman (1991).
"""

from abc import ABC, abstractmethod
from functools import cache
from importlib.metadata import distribution
from typing import Any, ClassVar

import kernels
import numpy as np
from kernels import Array

Model = tuple[Array, ...]
Params = dict[str, Any]
Sets = dict[str, tuple[Array, Array]]


def log_range(low: float, high: float, **more: Any) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True, **more}


class Task(ABC):
    space: ClassVar[dict[str, Any]]
    inherits = True

    def __init__(self, seed: int, *, tuning: bool = False) -> None:
        """With `tuning`, rows from train stand in for the test rows that all seeds share."""
        self.rng, self.tuning = np.random.default_rng(seed), tuning
        self.set_up()

    @abstractmethod
    def set_up(self) -> None:
        """Draw the data and the first weights."""

    @abstractmethod
    def train(self, model: Model | None, params: Params, rng: np.random.Generator) -> Model:
        """One unit of training, which leaves `model` as it is."""

    @abstractmethod
    def loss(self, model: Model, split: str, seed: int) -> float:
        """On "val" or "test". It is not finite if training has diverged."""

    def digits(self) -> Sets:
        images, labels = _digits()
        rest = 360 + self.rng.permutation(len(labels) - 360)
        rows = {"test": np.arange(360), "val": rest[:359], "train": rest[359:]}
        if self.tuning:
            rows |= {"test": rest[359:659], "train": rest[659:]}
        return {split: (images[each], labels[each]) for split, each in rows.items()}

    def friedman(self, rows: int, noise: float) -> Sets:
        def draw(count: int) -> tuple[Array, Array]:
            x = self.rng.random((count, 8))
            y = (
                10 * np.sin(np.pi * x[:, 0] * x[:, 1])
                + 20 * (x[:, 2] - 0.5) ** 2
                + 10 * x[:, 3]
                + 5 * x[:, 4]
            )
            y += noise * self.rng.standard_normal(count)
            return np.c_[2 * x - 1, np.ones(count)].astype("f"), ((y[:, None] - 14) / 5).astype("f")

        return {"train": draw(rows), "val": draw(300), "test": draw(600)}


@cache
def _digits() -> tuple[Array, Array]:
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.random.default_rng(0).permutation(np.loadtxt(str(file), delimiter=",", dtype=int))
    return (table[:, :64] / 16).astype("f"), np.eye(10, dtype="f")[table[:, 64]]


class Digits(Task):
    """A network with one hidden layer, two epochs a unit."""

    space: ClassVar = {"lr": log_range(1e-4, 3), "decay": log_range(1e-6, 1e-1)}
    epochs, units = 2, 32

    def set_up(self) -> None:
        self.sets = self.draw_sets()
        inputs, outputs = (each.shape[1] for each in self.sets["train"])
        shapes = (inputs, self.units), (self.units, outputs)
        self.start = tuple(self.rng.normal(0, shape[0] ** -0.5, shape).astype("f") for shape in shapes)

    def draw_sets(self) -> Sets:
        return self.digits()

    def train(self, model: Model | None, params: Params, rng: np.random.Generator) -> Model:
        (w1, w2), (x, y) = (w.copy() for w in model or self.start), self.sets["train"]
        settings = (
            params.get("batch", 32),
            params["lr"],
            params.get("decay", 0.0),
            params.get("momentum", 0.0),
        )
        for _ in range(self.epochs):
            order = rng.permutation(len(x))
            kernels.sgd(w1, w2, x[order], y[order], *settings)
        return w1, w2

    def loss(self, model: Model, split: str, seed: int) -> float:
        x, y = self.sets[split]
        out = np.maximum(x @ model[0], 0) @ model[1]
        if y.shape[1] == 1:
            return float(np.mean((out - y) ** 2))
        out -= out.max(axis=1, keepdims=True)
        return float(np.mean(np.log(np.exp(out).sum(axis=1)) - (out * y).sum(axis=1)))


class NoisyLabels(Digits):
    """The same on 400 rows, with 30% of all labels drawn anew. The loss levels off early, and then rises."""

    space: ClassVar = Digits.space | {"momentum": {"low": 0, "high": 0.95}}

    def draw_sets(self) -> Sets:
        sets = self.digits()
        for _, labels in sets.values():
            redrawn = self.rng.random(len(labels)) < 0.3
            labels[redrawn] = np.eye(10)[self.rng.integers(10, size=redrawn.sum())]
        return sets | {"train": (sets["train"][0][:400], sets["train"][1][:400])}


class Schedule(Digits):
    """Regression in small batches, where no constant learning rate is as good as one that falls."""

    space: ClassVar = {
        "lr": log_range(1e-4, 1),
        "momentum": {"low": 0, "high": 0.95},
        "batch": {"choices": [8, 16, 64]},
    }
    epochs = 1

    def draw_sets(self) -> Sets:
        return self.friedman(1536, noise=0.3)


class Trees(Task):
    """Gradient boosting, four more trees a unit. The model is its prediction for every row."""

    space: ClassVar = {
        "lr": log_range(0.01, 1),
        "depth": {"low": 1, "high": 6, "type": "int"},
        "leaf": log_range(1, 100, type="int"),
        "subsample": {"low": 0.2, "high": 1},
    }
    rows: ClassVar = {"train": slice(600), "val": slice(600, 900), "test": slice(900, None)}

    def set_up(self) -> None:
        x, y = (np.vstack(parts) for parts in zip(*self.friedman(600, noise=1).values(), strict=True))
        self.bins, self.y = ((x[:, :-1] + 1) * (kernels.BINS / 2 - 1e-3)).astype(np.int64), y[:, 0]

    def train(self, model: Model | None, params: Params, rng: np.random.Generator) -> Model:
        fitted = model[0].copy() if model else np.zeros_like(self.y)
        for _ in range(4):
            rows = np.flatnonzero(rng.random(600) < params["subsample"])
            fitted += params["lr"] * kernels.tree(
                self.bins, self.y - fitted, rows, params["depth"], params["leaf"]
            )
        return (fitted,)

    def loss(self, model: Model, split: str, seed: int) -> float:
        return float(np.mean((model[0] - self.y)[self.rows[split]] ** 2))


class Pendulum(Task):
    """A policy learns to swing a pendulum up, by an evolution strategy with 192 episodes a unit."""

    space: ClassVar = {
        "lr": log_range(1e-2, 10),
        "sigma": log_range(1e-2, 3),
        "pairs": {"choices": [4, 12, 48]},
    }

    def set_up(self) -> None:
        self.start = self.rng.normal(0, 0.3, 4 * kernels.PENDULUM_UNITS).astype("f")

    def train(self, model: Model | None, params: Params, rng: np.random.Generator) -> Model:
        policy, pairs = model[0] if model else self.start, params["pairs"]
        for _ in range(48 // pairs):
            noise = rng.standard_normal((pairs, len(policy)), dtype=np.float32)
            tried = policy + params["sigma"] * np.vstack([noise, -noise])
            costs = kernels.swing_up(tried, rng.uniform(-np.pi, np.pi, 2).astype("f"))
            policy = policy + params["lr"] * (costs[pairs:] - costs[:pairs]) @ noise / pairs
        return (policy,)

    def loss(self, model: Model, split: str, seed: int) -> float:
        angles = np.random.default_rng(seed).uniform(-np.pi, np.pi, 24 if split == "val" else 400)
        return float(kernels.swing_up(model[0][None], angles.astype("f"))[0])


class KernelRidge(Task):
    """Kernel ridge regression on 120 rows, fitted whole each time. It ignores its parents."""

    space: ClassVar = {
        "gamma": log_range(1e-3, 10),
        "ridge": log_range(1e-6, 10),
        "features": {"low": 1, "high": 8, "type": "int"},
        "kernel": {"choices": ["gaussian", "exponential", "cauchy"]},
    }
    inherits = False

    def set_up(self) -> None:
        self.sets = self.friedman(120, noise=0.5)

    def train(self, model: Model | None, params: Params, rng: np.random.Generator) -> Model:
        settings = [
            params["gamma"],
            params["features"],
            self.space["kernel"]["choices"].index(params["kernel"]),
        ]
        gram = self._gram(np.array(settings), "train") + params["ridge"] * np.eye(120)
        return np.array(settings), np.linalg.solve(gram, self.sets["train"][1])

    def loss(self, model: Model, split: str, seed: int) -> float:
        return float(np.mean((self._gram(model[0], split) @ model[1] - self.sets[split][1]) ** 2))

    def _gram(self, settings: Array, split: str) -> Array:
        a, b = (self.sets[each][0][:, : int(settings[1])].astype(float) for each in (split, "train"))
        squares = settings[0] * np.abs((a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T)
        if settings[2] == 2:
            return np.asarray(1 / (1 + squares))
        return np.asarray(np.exp(-np.sqrt(squares) if settings[2] else -squares))


class Completion(Task):
    """Kept out of all tuning. Matrix factorization fills in the hidden pixels of 500 digits."""

    space: ClassVar = {
        "lr": log_range(1e-3, 1),
        "penalty": log_range(1e-4, 1),
        "rank": {"choices": [4, 8, 16], "per": "trace"},
    }

    def set_up(self) -> None:
        images = self.rng.permutation(_digits()[0])[:500]
        self.table, cells = images - images.mean(axis=0), self.rng.permutation(images.size)
        self.cells = {"val": cells[:2000], "test": cells[2000:8000], "train": cells[8000:]}
        self.start = tuple(self.rng.normal(0, 0.05, (size, 16)).astype("f") for size in images.shape)

    def train(self, model: Model | None, params: Params, rng: np.random.Generator) -> Model:
        left, right = (factor[:, : params["rank"]].copy() for factor in model or self.start)
        cells = rng.choice(self.cells["train"], 20_000)
        kernels.factorize(left, right, cells, self.table, params["lr"], params["penalty"])
        return left, right

    def loss(self, model: Model, split: str, seed: int) -> float:
        return float(np.mean((model[0] @ model[1].T - self.table).ravel()[self.cells[split]] ** 2))


class Gridworld(Task):
    """Kept out of all tuning. Tabular Q-learning finds cheap paths over a grid with tolls."""

    space: ClassVar = {
        "lr": log_range(1e-3, 1),
        "epsilon": {"low": 0, "high": 1},
        "horizon": log_range(2, 200),
    }

    def set_up(self) -> None:
        self.tolls = np.where(self.rng.random((14, 14)) < 0.2, 1, 0.1).astype("f")

    def train(self, model: Model | None, params: Params, rng: np.random.Generator) -> Model:
        q = model[0].copy() if model else np.zeros((14, 14, 4), "f")
        settings = params["lr"], params["epsilon"], 1 - 1 / params["horizon"]
        kernels.walk(q, self.tolls, 6000, *settings, rng.integers(2**31))
        return (q,)

    def loss(self, model: Model, split: str, seed: int) -> float:
        return kernels.walk(
            model[0].copy(), self.tolls, 4000 if split == "val" else 80_000, 0.0, 0.0, 0.0, seed
        )


TUNED: dict[str, type[Task]] = {
    "digits": Digits,
    "noisy labels": NoisyLabels,
    "schedule": Schedule,
    "trees": Trees,
    "pendulum": Pendulum,
    "kernel ridge": KernelRidge,
}
KEPT_OUT: dict[str, type[Task]] = {"completion": Completion, "gridworld": Gridworld}
