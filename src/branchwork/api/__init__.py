"""Branchwork from Python. Each function does what the command of its name does.

`store` is a folder or `s3://bucket/prefix`; by default `BRANCHWORK_STORE`, or else `.branchwork`.
"""

from collections.abc import Callable, Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from branchwork.api.function import optimize
from branchwork.api.session import Location, prepare_file, read_campaign, resolve_store, run_to_the_end
from branchwork.errors import UserError
from branchwork.report.status import Status, status_of

if TYPE_CHECKING:
    import optuna
    import pyarrow

    from branchwork.api.studies import StudyClient
    from branchwork.store.checkpoints import Pruned

__all__ = [
    "Status",
    "curves",
    "delete",
    "export",
    "export_mlflow",
    "from_optuna",
    "ledger",
    "optimize",
    "prune",
    "report",
    "run",
    "status",
    "study",
    "to_optuna",
]


def run(
    file: Location | Mapping[str, Any],
    *,
    store: Location | None = None,
    experiments: int | None = None,
    steps: int | None = None,
    executor: str | None = None,
    progress: Callable[[str], object] | None = None,
    prefect: bool = False,
) -> Status:
    """Start, resume or extend a campaign.

    Args:
        file: A campaign file, `example:NAME`, or the keys of a campaign file as a dict.
        store: Where the campaign is kept.
        experiments: The total budget, in place of the file's.
        steps: The total of the steps that curves report, in place of the file's.
        executor: Where stages run: `local`, `ray`, `docker`, `pool` or `module:Class`.
        progress: Is given a line for each event; `print` will do.
        prefect: Run as a Prefect flow even if Prefect's settings name no server.

    Raises:
        UserError: The campaign cannot run as it is given.
        CampaignFailed: It ended without a winner.
        StoreError: The store is unreachable, full or damaged.
    """
    return run_to_the_end(
        prepare_file(file, store, experiments, executor, steps=steps), progress, prefect=prefect
    )


def study(
    name: str, space: Mapping[str, Any] | None = None, *, store: Location | None = None, **keys: Any
) -> "StudyClient":
    """Create a study or open it. Any number of processes that reach the store may use it at once.

    Args:
        name: Its name in the store.
        space: The parameters, as in a campaign file. It may be left out where the study exists.
        store: Where it is kept.
        **keys: Any other key of a campaign file, such as `goal="minimize"`. It needs no `budget`.
            A key that is left out stays as the study has it.

    Raises:
        UserError: A key is wrong, or changes what the scores mean; or the name is that of another campaign.
        StoreError: The store is unreachable, full or damaged.
    """
    from branchwork.api.studies import open_study

    return open_study(name, keys if space is None else {"space": space, **keys}, store, Path.cwd())


def status(name: str, *, store: Location | None = None) -> Status:
    return status_of(*read_campaign(name, store, packed=True))


def ledger(name: str, *, store: Location | None = None) -> "pyarrow.Table":
    """One row for each recorded experiment, in record order, with `params.NAME` and `metrics.NAME`."""
    from branchwork.report.tables import ledger_table

    return ledger_table(read_campaign(name, store)[1])


def curves(name: str, experiment: str | None = None, *, store: Location | None = None) -> "pyarrow.Table":
    """Learning curves, also of steps that still run, with the columns `id`, `metric`, `step` and `value`.

    Args:
        name: The campaign.
        experiment: The id of one experiment; by default all.
        store: Where the campaign is kept.

    Raises:
        UserError: There is no such campaign or experiment.
    """
    from branchwork.report.tables import curves_table

    opened, history = read_campaign(name, store, packed=True)
    reruns = [id for id, rerun in history.reruns.items() if not rerun.repeat]
    ids = [history.proposal(experiment).id] if experiment else [*history.proposals, *reruns]
    return curves_table(opened, history, ids)


def report(name: str, *, store: Location | None = None, out: Location | None = None) -> Path:
    """Write the HTML report, by default to `NAME.html`."""
    from branchwork.report.page import render_report

    page, file = render_report(*read_campaign(name, store)), Path(out or f"{name}.html").absolute()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(page.encode())
    return file


def export(
    name: str,
    out: Location,
    *,
    store: Location | None = None,
    experiment: str | None = None,
    merge: bool = False,
) -> Path:
    """Copy the winner's checkpoint and params, or another experiment's, and the tables to a new folder.

    A grpo campaign also gets `model/`, which transformers and vLLM load. With `merge`, that is the whole
    model in place of a LoRA adapter.
    """
    from branchwork.report.export import export_campaign

    return export_campaign(*read_campaign(name, store), Path(out).absolute(), experiment, merge=merge)


def prune(name: str, *, store: Location | None = None, keep: int = 0, dry_run: bool = False) -> "Pruned":
    """Free the checkpoints that can no longer be a parent or the winner. The campaign may be running.

    Args:
        name: The campaign.
        store: Where it is kept.
        keep: How many of the best checkpoints to spare as well.
        dry_run: Only find out what would be freed.

    Returns:
        The ids of the pruned `experiments`, and the `bytes` freed.

    Raises:
        UserError: There is no such campaign, or `keep` is not a count.
        StoreError: The store is unreachable or damaged.
    """
    from branchwork.study.cleanup import prune_campaign

    if not isinstance(keep, Integral) or keep < 0:
        raise UserError(f"keep must be a whole number, 0 or more, not {keep!r}")
    return prune_campaign(*read_campaign(name, store), best=int(keep), dry_run=dry_run)


def export_mlflow(name: str, uri: str, *, store: Location | None = None) -> tuple[int, int]:
    """Write each recorded experiment as an MLflow run, unless an earlier call did.

    Args:
        name: The campaign, and the MLflow experiment that gets the runs.
        uri: MLflow's tracking URI, such as `http://localhost:5000` or `sqlite:///mlflow.db`.
        store: Where the campaign is kept.

    Returns:
        How many runs were written, and how many were there already.

    Raises:
        UserError: There is no such campaign, or the extra `mlflow` is not installed.
        BranchworkError: MLflow cannot be reached, or refuses.
    """
    from branchwork.report.mlflow import export_to_mlflow

    return export_to_mlflow(resolve_store(store), name, uri)


def to_optuna(
    name: str | Status,
    *,
    store: Location | None = None,
    storage: "str | optuna.storages.BaseStorage | None" = None,
) -> "optuna.Study":
    """A copy of any campaign or study as an Optuna study of the same name, with a trial for each experiment.

    Args:
        name: The campaign, or the status that `optimize` returned.
        store: Where it is kept.
        storage: An Optuna storage or its URL, such as `sqlite:///runs.db` for optuna-dashboard; by default
            memory. An earlier copy in it is replaced.

    Raises:
        UserError: There is no such campaign, or the storage cannot be opened, or it has a study of that name
            with trials of its own.
    """
    from branchwork.api.optuna_export import export_study

    return export_study(resolve_store(store), name.name if isinstance(name, Status) else name, storage)


def from_optuna(
    source: "optuna.Study | str | optuna.storages.BaseStorage",
    name: str | None = None,
    *,
    study_name: str | None = None,
    store: Location | None = None,
) -> Status:
    """Take in an Optuna study, so that `optimize` or `study` can go on from it.

    A second call adds the trials that are new.

    Args:
        source: The study, or its storage, or that storage's URL. It is only read.
        name: The campaign's name; by default the study's.
        study_name: Which study of the storage; by default the one called `name`, or the only one.
        store: Where the campaign is kept.

    Raises:
        UserError: There is no such study, or the name is that of a campaign with other directions or with
            another kind of workload.
        StoreError: The store is unreachable, full or damaged.
    """
    from branchwork.api.optuna_import import import_study

    return import_study(source, name, study_name, resolve_store(store))


def delete(name: str, *, store: Location | None = None) -> None:
    """Remove a campaign that is not running, even a damaged one."""
    from branchwork.study.deletion import remove_campaign

    remove_campaign(resolve_store(store), name)
