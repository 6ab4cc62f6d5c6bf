"""A `command` workload: `python step.py train|evaluate REQUEST.json`. It does not import Branchwork.

The model is a network with one hidden layer, trained by SGD. The data in digits.csv.gz is the test
set of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak (UCI Machine Learning
Repository, 1998), unchanged and under CC BY 4.0: https://creativecommons.org/licenses/by/4.0/
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

PIXELS, HIDDEN, CLASSES = 64, 64, 10
EPOCHS = 5
MODEL_FILE = "model.safetensors"
DIGITS = Path(__file__).with_name("digits.csv.gz")

Request = dict[str, Any]
Weights = dict[str, np.ndarray]


def train(request: Request) -> None:
    images, labels = read_digits(request)
    params = request["params"]

    progress = Path(request["resume"], "progress.safetensors")
    if progress.exists():
        weights = load_file(progress)
        done = int(weights.pop("epochs_done"))
    else:
        weights, done = starting_weights(request["parents"]), 0

    for epoch in range(done, EPOCHS):
        # Each epoch has its own seed, so a resumed run ends with the same weights as an unbroken one.
        order = np.random.default_rng([request["seed"], epoch]).permutation(len(labels))
        for start in range(0, len(order), params["batch_size"]):
            batch = order[start : start + params["batch_size"]]
            for name, gradient in gradients(weights, images[batch], labels[batch]).items():
                weights[name] -= params["lr"] * (gradient + params["weight_decay"] * weights[name])
        print(f"epoch {epoch + 1}: training accuracy {np.mean(predict(weights, images) == labels):.3f}")

        # Write aside, then rename: the folder may be copied to the store at any moment.
        draft = progress.with_suffix(".tmp")
        save_file({**weights, "epochs_done": np.array(epoch + 1)}, draft)
        draft.replace(progress)

    save_file(weights, Path(request["checkpoint"], MODEL_FILE))


def evaluate(request: Request) -> None:
    images, labels = read_digits(request)
    correct = predict(load_file(Path(request["checkpoint"], MODEL_FILE)), images) == labels
    Path(request["result"]).write_text(json.dumps({"scores": correct.astype(float).tolist()}))


def read_digits(request: Request) -> tuple[np.ndarray, np.ndarray]:
    rows = [json.loads(line) for line in Path(request["items"]).read_text().splitlines()]
    table = np.loadtxt(DIGITS, delimiter=",", dtype=int)[rows]
    return table[:, :PIXELS] / 16, table[:, PIXELS]


def starting_weights(parents: list[str]) -> Weights:
    """The one parent's weights, the mean of two at a merge, or new ones at a root."""
    if models := [load_file(Path(parent, MODEL_FILE)) for parent in parents]:
        return {name: np.mean([model[name] for model in models], axis=0) for name in models[0]}
    rng = np.random.default_rng(0)  # all roots start alike, so that their hidden units can be averaged
    return {
        "w1": rng.normal(0, np.sqrt(2 / PIXELS), (PIXELS, HIDDEN)),
        "b1": np.zeros(HIDDEN),
        "w2": rng.normal(0, np.sqrt(1 / HIDDEN), (HIDDEN, CLASSES)),
        "b2": np.zeros(CLASSES),
    }


def forward(weights: Weights, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hidden = np.maximum(images @ weights["w1"] + weights["b1"], 0)
    return hidden, hidden @ weights["w2"] + weights["b2"]


def predict(weights: Weights, images: np.ndarray) -> np.ndarray:
    _, logits = forward(weights, images)
    return logits.argmax(axis=1)


def gradients(weights: Weights, images: np.ndarray, labels: np.ndarray) -> Weights:
    """Of the mean cross-entropy."""
    hidden, logits = forward(weights, images)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    d_logits = (odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES)[labels]) / len(labels)
    d_hidden = d_logits @ weights["w2"].T * (hidden > 0)
    return {
        "w1": images.T @ d_hidden,
        "b1": d_hidden.sum(axis=0),
        "w2": hidden.T @ d_logits,
        "b2": d_logits.sum(axis=0),
    }


if __name__ == "__main__":
    step, request_file = sys.argv[1:]
    {"train": train, "evaluate": evaluate}[step](json.loads(Path(request_file).read_text()))
