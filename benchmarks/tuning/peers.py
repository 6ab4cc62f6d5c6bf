"""Optuna's and Syne Tune's searches, with their default settings and one training at a time.

None of them is told the budget, so one long run gives the results for all shorter budgets.
"""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from yahpo import EPOCHS, Params, Task, is_active

Epochs = Iterator[tuple[list[float], int]]
"""For each epoch that a search runs: the whole curve of its setting, and the epoch's number, from 1."""


def optuna_search(sampler: str, task: Task, seed: int, *, hyperband: bool = False) -> Epochs:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        study_name=f"seed {seed}",  # Hyperband assigns brackets by the name
        direction="maximize",
        sampler=getattr(optuna.samplers, sampler)(seed=seed),
        pruner=optuna.pruners.HyperbandPruner(max_resource=EPOCHS) if hyperband else None,
    )
    while True:
        trial = study.ask()
        curve = task.curve(_suggest(trial, task))
        for epoch, value in enumerate(curve, 1):
            yield curve, epoch
            if epoch == len(curve):
                study.tell(trial, value)
            elif hyperband:
                trial.report(value, epoch)
                if trial.should_prune():
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                    break


def _suggest(trial: Any, task: Task) -> Params:
    for name, axis in sorted(task.space.items(), key=lambda item: "when" in item[1]):
        if not is_active(axis, trial.params):
            continue
        if "choices" in axis:
            trial.suggest_categorical(name, axis["choices"])
        else:
            getattr(trial, f"suggest_{axis['type']}")(name, axis["low"], axis["high"], log=axis["log"])
    return trial.params


def syne_tune_search(baseline: str, task: Task, seed: int, *, stops: bool = True) -> Epochs:
    """Calls the scheduler as Syne Tune's `Tuner` does, with no back end."""
    from syne_tune import config_space
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer import baselines

    def domain(axis: dict[str, Any]) -> Any:
        name = ("log" if axis["log"] else "") + ("randint" if axis["type"] == "int" else "uniform")
        return getattr(config_space, name)(axis["low"], axis["high"])

    np.random.seed(seed)  # parts of it draw from NumPy's global generator
    scheduler = getattr(baselines, baseline)(
        {name: domain(axis) for name, axis in task.space.items()},
        metric="accuracy",
        do_minimize=False,
        random_seed=seed,
        **({"time_attr": "epoch", "max_t": EPOCHS} if stops else {}),
    )
    for number in count():
        trial = Trial(number, scheduler.suggest().config, datetime.now())
        scheduler.on_trial_add(trial)
        curve = task.curve(trial.config)
        for epoch, value in enumerate(curve, 1):
            yield curve, epoch
            result = {"epoch": epoch, "accuracy": value}
            if stops and scheduler.on_trial_result(trial, result) == "STOP":
                scheduler.on_trial_remove(trial)
                break
        else:
            scheduler.on_trial_complete(trial, result)


PEERS: dict[str, Callable[[Task, int], Epochs]] = {
    "optuna-tpe": partial(optuna_search, "TPESampler"),
    "optuna-hyperband": partial(optuna_search, "TPESampler", hyperband=True),
    "optuna-gp": partial(optuna_search, "GPSampler"),
    "syne-asha-cqr": partial(syne_tune_search, "ASHACQR"),
    "syne-asha-bore": partial(syne_tune_search, "ASHABORE"),
    "syne-bohb": partial(syne_tune_search, "BOHB"),
    "syne-cqr": partial(syne_tune_search, "CQR", stops=False),
}


def peer_results(name: str, task: Task, seed: int, budgets: list[int]) -> Iterator[dict[str, float]]:
    """A result for each of `budgets`, which count whole trainings.

    `regret` is that of the best training that reached its last epoch within the budget. `best_seen` is the
    final regret of the setting with the best value at any epoch, which may need a training beyond the budget.
    """
    finished, peak, final_of_peak, experiments = -np.inf, -np.inf, -np.inf, 0
    for spent, (curve, epoch) in enumerate(PEERS[name](task, seed), 1):
        experiments += epoch == 1
        if epoch == len(curve):
            finished = max(finished, curve[-1])
        if curve[epoch - 1] > peak:
            peak, final_of_peak = curve[epoch - 1], curve[-1]
        if (trainings := spent / len(curve)) in budgets:
            regrets = {"regret": task.regret(finished), "best_seen": task.regret(final_of_peak)}
            yield {"budget": int(trainings), **regrets, "experiments": experiments}
        if trainings == max(budgets):
            return
