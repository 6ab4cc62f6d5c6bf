"""An ordinary training script, for `stopping.py`: softmax regression on digits, printing each loss."""

import argparse
import time
from importlib.metadata import distribution

import numpy as np

EPOCHS = 30
PAUSE = 0.25
"""Seconds that stand in for a larger model's epoch, so that a stop has something to save."""

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--decay", type=float)
parser.add_argument("--batch", type=int)
settings, rng = parser.parse_args(), np.random.default_rng(0)
file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
table = rng.permutation(np.loadtxt(str(file), delimiter=",", dtype=int))
x, y, weights = table[:, :64] / 16, np.eye(10)[table[:, 64]], np.zeros((64, 10))


def chances(rows: np.ndarray) -> np.ndarray:
    logits = x[rows] @ weights
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


val = np.arange(1280, len(x))
for epoch in range(1, EPOCHS + 1):
    for rows in rng.permutation(1280).reshape(-1, settings.batch):
        weights -= settings.lr * (
            x[rows].T @ (chances(rows) - y[rows]) / len(rows) + settings.decay * weights
        )
    time.sleep(PAUSE)
    loss = -np.log((chances(val) * y[val]).sum(axis=1) + 1e-12).mean()
    print(f"epoch={epoch} val_loss={loss:.6f}", flush=True)
