"""Random problems to train pilot on, with a known minimum of 0 in [-5, 5]^dim.

A problem is a landscape seen through a random change of variables. Each trait is drawn on its own, so the
family holds combinations that no benchmark suite has.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from branchwork.metabbo.outcomes import Floats
from branchwork.metabbo.problems.instances import orthonormal
from branchwork.runtime.seeds import derive_seed

LANDSCAPES = {"bowl": 0.40, "ripples": 0.16, "rings": 0.12, "fractal": 0.08, "basins": 0.16, "wells": 0.08}
"""The share of the generated problems that each kind of landscape gets."""
TRAITS = len(LANDSCAPES) + 12

_BOWL, _RIPPLES, _RINGS, _FRACTAL, _BASINS, _WELLS = range(len(LANDSCAPES))


class Generated:
    """The problem that `number` and `dim` stand for. It takes points `(n, dim)` in the unit cube."""

    def __init__(self, number: int, dim: int) -> None:
        rng = np.random.default_rng(derive_seed(number, "generated", dim))

        def sometimes(chance: float, low: float, high: float) -> float:
            return float(rng.uniform(low, high)) if rng.random() < chance else 0.0

        kind = int(rng.choice(len(LANDSCAPES), p=list(LANDSCAPES.values())))
        self.kind = list(LANDSCAPES)[kind]
        bowl = kind == _BOWL
        aligned = 0.4 if kind in (_RIPPLES, _WELLS) else 0.08
        self.coupling = int(rng.choice(3, p=[aligned, aligned / 2, 1 - 1.5 * aligned]))
        self.plateau = 10 ** rng.uniform(-1.3, 0.2) if rng.random() < (0.2 if bowl else 0.02) else 0.0
        stretch = rng.uniform(
            0, 3.3 if bowl and not self.plateau else 1.5 if kind in (_BOWL, _RINGS) else 0.8
        )
        steep = (
            rng.random(dim) if rng.random() < 0.6 else 1.0 * (rng.permutation(dim) < rng.integers(dim + 1))
        )
        self.bend = sometimes(0.35 if bowl else 0.12, 0.05, 1) if self.coupling else 0.0
        if self.bend:
            stretch = min(stretch, rng.uniform(0.5, 2))
        wobble, skew = sometimes(0.45, 0.02, 0.06), sometimes(0.25, 0.2, 1.6 if bowl else 0.8)
        self.kink = sometimes(0.25 * bowl, 0.3, 1)
        power = 1 - sometimes(0.25 * bowl, -0.3, 0.5)
        roughness, frequency = 10 ** rng.uniform(-0.3, 1.2), 10 ** rng.uniform(-0.4, 0.35)
        self.noise = sometimes(0.06, 0.01, 0.5)
        self._failing = sometimes(0.04, 0.5, 3)
        self._rng, self._scale = rng, 10 ** rng.uniform(-1, 0.7)

        optimum = rng.uniform(-4.2, 4.2, dim) * (1 if rng.random() < 0.8 else rng.uniform(0.2, 1))
        if on_bounds := sometimes(0.08, 0.1, 0.8):
            optimum = np.where(rng.random(dim) < on_bounds, 5 * np.sign(optimum), optimum)
        several = kind == _BASINS or (kind == _RIPPLES and rng.random() < 0.2)
        count = round(10 ** rng.uniform(0.7, 2.1)) if kind == _BASINS else 3 if several else 1
        turn = _mixing(rng, dim, self.coupling)
        centres = np.concatenate([optimum[None], rng.uniform(-4.6, 4.6, (count - 1, dim))])
        oblong = rng.uniform(0.1, 1.5) * rng.random((count, 1))
        widths = 10 ** (oblong * rng.uniform(-1, 1, (count, dim)) + rng.uniform(-0.2, 0.2, (count, 1)))
        axes = np.stack(
            [
                10 ** (stretch * steep),
                10 ** (skew * rng.uniform(-0.3, 1, dim)),
                self.bend * rng.choice([-1, 1], dim) * (np.arange(dim) > 0),
                2 + sometimes(0.2 * bowl, 0.5, 3) * rng.random(dim),
                rng.random(dim) < self.kink,
                np.sign(optimum) * (abs(optimum) == 5) * rng.uniform(0.1, 10),
            ]
        )
        self.optimum, self._normal = optimum, turn[:, 0]
        self._arguments = (
            kind,
            optimum,
            turn,
            _mixing(rng, dim, 2) if self.coupling == 2 and rng.random() < 0.5 else np.empty((0, 0)),
            axes,
            (centres - optimum) @ turn,
            widths,
            np.concatenate([[0], 10 ** rng.uniform(-1.2, 0.3, count - 1)]),
            np.array([wobble, self.plateau, power, roughness, frequency, rng.random() < 0.5]),
        )
        traits = [self.coupling == 0, self.coupling == 1, stretch / 2, self.bend, skew, self.kink]
        traits += [self.plateau > 0, math.log10(roughness), math.log10(frequency), math.log10(count)]
        self.traits = np.array([*np.eye(len(LANDSCAPES))[kind], *traits, self.noise, math.log10(self._scale)])
        """What kind of problem it is. Only the critic sees this."""

    def error(self, points: Floats) -> Floats:
        """The values without noise."""
        return np.asarray(self._scale * _errors(points, *self._arguments))

    def __call__(self, points: Floats) -> Floats:
        values = self.error(points)
        if self.noise:
            values *= np.exp(self.noise * self._rng.standard_normal(len(values)))
        if self._failing:
            values[(10 * points - 5 - self.optimum) @ self._normal > self._failing] = math.inf
        return values


def _mixing(rng: np.random.Generator, dim: int, coupling: int) -> Floats:
    """Couples no variables (0), each with its neighbour (1), or all (2)."""
    if coupling == 2:
        return np.ascontiguousarray(orthonormal(rng.normal(size=(dim, dim))))
    return np.asarray(np.eye(dim) + coupling * np.diag(rng.uniform(-0.5, 0.5, dim - 1), 1))


_compiled: Callable[[Any], Any] = numba.njit(cache=True, fastmath=True, error_model="numpy")


@_compiled
def _errors(
    points: Floats,
    kind: int,
    optimum: Floats,
    turn: Floats,
    second_turn: Floats,
    axes: Floats,
    centres: Floats,
    widths: Floats,
    depths: Floats,
    settings: Floats,
) -> Floats:
    dim = len(optimum)
    errors, u, z = np.empty(len(points)), np.empty(dim), np.empty(dim)
    for row in range(len(points)):
        pressure = 0.0  # a slope that makes a minimum on a bound press against it
        for i in range(dim):
            z[i] = 10 * points[row, i] - 5 - optimum[i]
            pressure -= axes[5, i] * z[i]
        _multiply(z, turn, u)
        nearest, floor = _nearest_basin(u, centres, widths, depths) if len(centres) > 1 else (0, 0.0)
        if kind == _BASINS:
            height = 1 - math.exp(-floor)
            height *= 1 + 2 * settings[0] * math.sin(5 * math.log(max(height, 1e-300)))
            errors[row] = 80 * height ** (1 + settings[5]) + pressure
            continue
        for i in range(dim):
            u[i] -= centres[nearest, i]
        _distort(u, axes, settings, z)
        if len(second_turn):
            _multiply(z, second_turn, u)
            u, z = z, u
        errors[row] = _landscape(kind, z, axes, settings) + 4 * dim * depths[nearest] + pressure
    return errors


@_compiled
def _multiply(vector: Floats, matrix: Floats, out: Floats) -> None:
    for j in range(len(out)):
        out[j] = 0
    for i in range(len(vector)):
        for j in range(len(out)):
            out[j] += vector[i] * matrix[i, j]


@_compiled
def _nearest_basin(u: Floats, centres: Floats, widths: Floats, depths: Floats) -> tuple[int, float]:
    nearest, lowest = 0, 1e300
    for basin in range(len(centres)):
        distance = 0.0
        for i in range(len(u)):
            distance += widths[basin, i] * (u[i] - centres[basin, i]) ** 2
        height = distance / (3 * len(u)) + depths[basin]
        if height < lowest:
            nearest, lowest = basin, height
    return nearest, lowest


@_compiled
def _distort(u: Floats, axes: Floats, settings: Floats, z: Floats) -> None:
    """Bends, wobbles, skews, stretches and rounds the variables. Zero stays zero."""
    wobble, plateau = settings[0], settings[1]
    for i in range(len(u)):
        v = u[i] + axes[2, i] * u[i - 1] ** 2
        if wobble and v != 0:
            v *= 1 + 1.5 * wobble * math.sin((7 if v > 0 else 4.5) * math.log(abs(v)) + i)
        v *= axes[0, i] * (axes[1, i] if v > 0 else 1)
        z[i] = plateau * np.rint(v / plateau) if plateau else v


@_compiled
def _landscape(kind: int, z: Floats, axes: Floats, settings: Floats) -> float:
    power, roughness, frequency, dim = settings[2], settings[3], settings[4], len(z)
    total, kinked = 0.0, 0.0
    for i in range(dim):
        v = z[i]
        if kind == _BOWL:
            if axes[4, i]:
                kinked += v * v if settings[5] else abs(v)
            else:
                total += v * v if axes[3, i] == 2 else abs(v) ** axes[3, i]
        elif kind == _RIPPLES:
            total += v * v + 2 * roughness * math.sin(math.pi * frequency * v) ** 2
        elif kind == _RINGS:
            radius = math.sqrt(v * v + z[i - 1] ** 2)
            total += math.sqrt(radius) * (1 + math.sin(50 * frequency * radius**0.2) ** 2) / dim
        elif kind == _FRACTAL:
            wave = math.cos(2 * frequency * v)
            for octave in range(8):
                total += 0.55**octave * (1 - wave) / dim
                wave = wave * (4 * wave * wave - 3)  # the cosine of three times the angle
        else:  # few wells on each axis, nearly as deep as the best one
            total += (
                (1 - math.cos(frequency * v * (2 + 0.3 * abs(v))) / (1 + 0.04 * abs(v))) * roughness / dim
            )
    if kind == _BOWL:
        return float((total + (math.sqrt(kinked) if settings[5] else kinked)) ** power)
    return total * total if kind == _RINGS else 3 * total * total if kind == _FRACTAL else total
