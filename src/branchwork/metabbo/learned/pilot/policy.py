"""Pilot's policy: a small network, run in NumPy so that a decision costs microseconds."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from branchwork.errors import UserError
from branchwork.metabbo.checkpoint import Arrays, Checkpoint
from branchwork.metabbo.learned.pilot.actions import ACTIONS
from branchwork.metabbo.learned.pilot.features import FEATURES, features
from branchwork.metabbo.learned.pilot.portfolio import Portfolio
from branchwork.metabbo.outcomes import Floats

_WIDTH = 96
LAYERS = 3
VERSION = 2
TEMPERATURE = 0.4


def new_network(name: str, inputs: int, outputs: int, seed: int) -> Arrays:
    """Untrained layers `name.0` and so on, with tanh between them. Its outputs are all zero."""
    rng, arrays = np.random.default_rng(seed), {}
    for layer, (fan_in, fan_out) in enumerate(pairwise((inputs, _WIDTH, _WIDTH, outputs))):
        weight = rng.standard_normal((fan_in, fan_out)) * (layer < LAYERS - 1) / fan_in**0.5
        arrays[f"{name}.{layer}.weight"] = weight.astype(np.float32)
        arrays[f"{name}.{layer}.bias"] = np.zeros(fan_out, np.float32)
    return arrays


def new_actor(seed: int) -> Arrays:
    return new_network("actor", FEATURES, ACTIONS, seed)


@dataclass(frozen=True)
class PilotPolicy:
    weights: Arrays

    def __post_init__(self) -> None:
        for name, wanted in new_actor(0).items():
            if name not in self.weights or self.weights[name].shape != wanted.shape:
                raise UserError(f"the weights do not fit pilot: {name} should have the shape {wanted.shape}")

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Self:
        if checkpoint.provenance.version != VERSION:
            raise UserError(
                f"these weights are for version {checkpoint.provenance.version} of pilot, not {VERSION}"
            )
        return cls(
            new_actor(checkpoint.provenance.origin) if checkpoint.weights is None else checkpoint.weights
        )

    def __call__(self, portfolio: Portfolio, rng: np.random.Generator) -> int:
        return self.sample(features(portfolio), portfolio.allowed(), rng)

    def sample(self, seen: Floats, allowed: list[bool], rng: np.random.Generator) -> int:
        x = seen.astype(np.float32)
        for layer in range(LAYERS):
            x = np.tanh(x) if layer else x
            x = x @ self.weights[f"actor.{layer}.weight"] + self.weights[f"actor.{layer}.bias"]
        return int(np.where(allowed, x + TEMPERATURE * rng.gumbel(size=ACTIONS), -np.inf).argmax())
