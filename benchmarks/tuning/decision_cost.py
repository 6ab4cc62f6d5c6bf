"""The CPU time of the default search's decisions in a long campaign with stopping, beside Optuna's TPE.

OMP_NUM_THREADS=1 python benchmarks/tuning/decision_cost.py
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parents[2] / "tests"))

from branchwork.config.space import Params
from branchwork.study.study import Study
from support.simulated_curves import simulate

SPACE = {f"x{number}": {"low": 0, "high": 1} for number in range(14)}
FIRST, LAST = 150, 250
"""The experiments whose decisions are counted."""


def curve_of(params: Params) -> list[float]:
    x = np.array(list(params.values()))
    curve: list[float] = (
        np.exp(-((x - 0.3) ** 2).sum()) * -np.expm1(-np.arange(1, 53) / (2 + 8 * x[0]))
    ).tolist()
    return curve


def timed(method: Callable[..., Any], costs: list[float]) -> Callable[..., Any]:
    def call(study: Study, *arguments: Any, **keys: Any) -> Any:
        began, answer = time.process_time(), method(study, *arguments, **keys)
        if FIRST <= len(study.history.experiments) < LAST:
            costs.append(time.process_time() - began)
        return answer

    return call


def optuna_costs() -> list[float]:
    import optuna  # only now, so that our side has run without it

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, costs = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0)), []
    for _ in range(LAST):
        began = time.process_time()
        trial = study.ask(dict.fromkeys(SPACE, optuna.distributions.FloatDistribution(0, 1)))
        costs.append(time.process_time() - began)
        study.tell(trial, curve_of(trial.params)[-1])
    return costs[FIRST:]


def main() -> None:
    costs: dict[str, list[float]] = {"ask": [], "should_stop": []}
    for name, own in costs.items():
        setattr(Study, name, timed(getattr(Study, name), own))
    for slots in (1, 8):
        simulate(curve_of, SPACE, slots=slots, budget={"steps": 52 * LAST, "experiments": LAST})
    print(
        "loaded:",
        sorted({"scipy", "sklearn", "torch"} & sys.modules.keys()) or "no SciPy, scikit-learn or torch",
    )
    for name, own in (costs | {"Optuna's ask": optuna_costs()}).items():
        print(
            f"{name}: median {1000 * np.median(own):.1f} ms, longest {1000 * max(own):.1f} ms, of {len(own)}"
        )


if __name__ == "__main__":
    main()
