"""`api.optimize`: a campaign around a Python function."""

import inspect
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from branchwork.api.session import Location, campaign_from, run_to_the_end
from branchwork.config.campaign import Campaign
from branchwork.config.settings import Settings
from branchwork.errors import UserError
from branchwork.report.status import Status
from branchwork.store import open_store


def optimize(
    objective: Callable[..., Any],
    space: Mapping[str, Any] | None = None,
    *,
    experiments: int | None = None,
    steps: int | None = None,
    name: str | None = None,
    store: Location | None = None,
    progress: Callable[[str], object] | None = None,
    **keys: Any,
) -> Status:
    """Search `space` for the params at which `objective` scores best.

    The function runs in other processes of this machine, several at a time. They get a copy of all that it
    refers to, so a change that it makes to a variable is not seen here.

    Args:
        objective: Called as `objective(params)` or `objective(params, trial)`. It returns a number, a list of
            scores, or a dict like a result file. `trial.report(step, **metrics)` adds to a learning curve,
            `trial.seed` is the experiment's seed, and files in the folder `trial.checkpoint` are kept.
            Without a `space` it is an Optuna objective, and is called with an `optuna.Trial`.
        space: The parameters, as in a campaign file. Without it they are learned from `trial.suggest_*`.
        experiments: The total budget; short for `budget={"experiments": ...}`.
        steps: A total of the steps that `trial.report` is given, such as epochs; short for
            `budget={"steps": ...}`. Under it, experiments that cannot win are stopped early.
        name: A call with the name of an earlier one resumes or extends it. Without one, each call is new.
        store: Where the campaign is kept. The function never is.
        progress: Is given a line for each event; `print` will do.
        **keys: Any other key of a campaign file, such as `goal="minimize"` or `learn_from=["earlier"]`.
            An Optuna objective needs `goal`, `direction` or `directions`, and may have Optuna's `n_trials`,
            `timeout`, `n_jobs`, `pruner` and `constraints_func`.

    Returns:
        The campaign's status, with the best `params` and their `best_score`.

    Raises:
        UserError: An argument is wrong, or the function cannot be sent to another process.
        CampaignFailed: The function failed every time. The message has its traceback.
    """
    from branchwork.campaign.prepare import prepare
    from branchwork.execution.function_workers import pickled
    from branchwork.workloads.function import Function

    if not callable(objective) or inspect.iscoroutinefunction(objective):
        raise UserError(f"the objective must be an ordinary function, not {objective!r:.60}")
    if "workload" in keys:
        raise UserError("the objective is the workload; `api.run` takes a campaign that has another")
    if steps is not None and isinstance(budget := keys.get("budget", {}), Mapping):
        keys["budget"] = {**budget, "steps": steps}
    name = name or f"optimize-{datetime.now():%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"
    settings = Settings.load(store=str(store) if store else None, train_executor="local")
    if space is None:
        from branchwork.api.optuna_objective import OptunaCall

        optuna_call = OptunaCall(objective, name, open_store(settings.store), experiments, keys)
        campaign, workload = optuna_call.campaign, optuna_call.workload
    else:
        campaign, workload = _campaign(name, space, experiments, keys), Function(objective)
    setup = prepare(campaign, Path.cwd(), settings.model_copy(update={"gpu_pool": None}), workload=workload)
    pickled(setup.plan.function or objective)  # so that it is refused before anything is written
    if space is None:
        return optuna_call.run(setup, progress)
    return run_to_the_end(setup, progress)


def _campaign(
    name: str, space: Mapping[str, Any], experiments: int | None, keys: Mapping[str, Any]
) -> Campaign:
    if experiments is None and "budget" not in keys:
        raise UserError("give experiments=N, steps=N or budget={'time': '10m'}")
    campaign = campaign_from(
        {"name": name, "workload": "function", "space": space, "budget": {"experiments": experiments}, **keys}
    )
    return campaign if experiments is None else campaign.with_experiments(experiments)
