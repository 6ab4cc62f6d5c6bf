"""The default stopping on made-up curves that mislead, beside no stopping with the same budget of steps.

python benchmarks/tuning/hard_curves.py [--seeds 20] [--budgets 6 20] [--agent sobol]

The eventual winner is the best of all the settings that the campaign with stopping has tried, had each run to
its end. `ended` counts the campaigns that stopped it for good, and `missed` those in which the campaign
without stopping found nothing as good. Regret is 0 at the best of 2,000 random settings, 1 at their median.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

sys.path.append(str(Path(__file__).parents[2] / "tests"))

from branchwork.config.space import Params
from branchwork.runtime.seeds import derive_seed
from support.simulated_curves import simulate

Array = NDArray[np.float64]
EPOCHS = 30
SPACE = {name: {"low": 0, "high": 1} for name in "abcd"}
T = np.arange(1, EPOCHS + 1) / EPOCHS


def _rising(speed: float, t: Array = T) -> Array:
    return np.asarray(np.expm1(-speed * t) / np.expm1(-speed))


def _with_gaps(q: float, x: Array, rng: np.random.Generator) -> Array:
    """Some points are missing, good runs have none at first, and one corner diverges."""
    is_missing = ((rng.random(EPOCHS) < 0.1) | ((q > 0.6) & (T < 0.2))) & (T < 1)
    return np.where(is_missing | ((x[3] > 0.8) & (rng.random() < T)), np.nan, q * _rising(6))


def _of_any_length(q: float, x: Array, rng: np.random.Generator) -> Array:
    """One param is the number of epochs. Longer runs end higher, and are behind at any one epoch."""
    epochs = round(10 + 40 * x[3])
    return (0.7 * q + 0.3 * x[3]) * _rising(3, np.arange(1, epochs + 1) / epochs)


CURVES: dict[str, Callable[[float, Array, np.random.Generator], Array]] = {
    "plain": lambda q, x, rng: q * _rising(6),
    "the best are slowest": lambda q, x, rng: q * _rising(1 / (0.02 + 0.6 * q**3)),
    "fast or good": lambda q, x, rng: (0.6 * q + 0.4 * (1 - x[0])) * _rising(2 * 30 ** x[0]),
    "reversed until late": lambda q, x, rng: q * T**3 + 0.75 * (1 - q) * (1 - T**3) * _rising(20),
    "a late jump": lambda q, x, rng: np.where(T > 0.75, q, 0.2 * (1 - q) * T),
    "flat until the end": lambda q, x, rng: np.where(T < 1, 0.1 + 0.001 * rng.standard_normal(EPOCHS), q),
    "flat": lambda q, x, rng: np.full(EPOCHS, q),
    "noisy": lambda q, x, rng: q * _rising(6) + 0.15 * rng.standard_normal(EPOCHS) * (T < 1),
    "a falling loss": lambda q, x, rng: -(0.02 / q**2 + 2 * np.exp(-T * 3 * 5 ** x[0])),
    "NaN": _with_gaps,
    "different lengths": _of_any_length,
}
"""From a setting's quality, from 0 to 1, its position, and random numbers of its own."""


def curve_of(kind: str, centre: Array, params: Params) -> list[float]:
    x = np.array([params[name] for name in SPACE])
    quality = float(np.exp(-((x - centre) ** 2) @ [6, 4.5, 1.5, 0.5]))
    curve: list[float] = CURVES[kind](quality, x, np.random.default_rng(derive_seed(0, str(x)))).tolist()
    return curve


def compare(kind: str, budget: int, seed: int, agent: str) -> tuple[float, float, bool, bool, int]:
    """The regrets with stopping and without, `ended`, `missed`, and the number of experiments."""
    rng = np.random.default_rng(seed)
    curves = partial(curve_of, kind, rng.uniform(0.15, 0.85, len(SPACE)))
    ends = [curves(dict(zip(SPACE, x, strict=True)))[-1] for x in rng.random((2000, len(SPACE)))]
    top, middle = np.nanmax(ends), np.nanmedian(ends)
    run = partial(simulate, curves, SPACE, budget={"steps": budget * EPOCHS}, seed=seed, agent=agent)
    with_it, without = run(), run(search={"stop": "none"})
    ours, theirs = with_it.history.best.score, without.history.best.score
    winner = np.nanmax([each.curve[-1] for each in with_it.trainings])
    regrets = (max(top - score, 0) / (top - middle) for score in (ours, theirs))
    return *regrets, ours < winner, theirs < winner, len(with_it.trainings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=20, help="the rule was designed on others")
    parser.add_argument("--budgets", type=int, nargs="+", default=[6, 20], help="in trainings of 30 epochs")
    parser.add_argument("--agent", default="auto")
    parser.add_argument("--curves", nargs="+", choices=CURVES, default=list(CURVES))
    args = parser.parse_args()
    print(
        "| curves | budget | ended | missed | regret | without stopping | experiments |\n"
        + "| --- " * 7
        + "|"
    )
    for kind in args.curves:
        for budget in args.budgets:
            seeds = range(args.first_seed, args.first_seed + args.seeds)
            ours, theirs, ended, missed, count = np.transpose(
                [compare(kind, budget, s, args.agent) for s in seeds]
            )
            print(
                f"| {kind} | {budget} | {ended.sum():.0f} | {missed.sum():.0f} | {ours.mean():.2f} | "
                f"{theirs.mean():.2f} | {count.mean():.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
