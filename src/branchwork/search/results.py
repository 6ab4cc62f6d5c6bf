"""What a step leaves in the store. The ledger holds means; the scores of each item are here."""

from pathlib import Path

from pydantic import ValidationError

from branchwork.config.base import Frozen
from branchwork.errors import StoreError
from branchwork.search.events import FORMAT
from branchwork.store import Store
from branchwork.store.files import download_checked
from branchwork.store.layout import CampaignKeys, StageKeys


class StepResult(Frozen):
    format: int = FORMAT
    error: str | None = None
    """Why the workload failed, with the tail of its log."""
    seconds: float = 0
    """How long the workload ran."""
    folder: str = ""
    """Train: which attempt's folder under `checkpoint/` holds the checkpoint."""
    files: dict[str, str] = {}
    """Train: the SHA-256 of each file of the checkpoint."""
    scores: tuple[float, ...] = ()
    baselines: dict[str, tuple[float, ...]] = {}


def find_result(store: Store, keys: StageKeys) -> StepResult | None:
    if (content := store.get(keys.result)) is None:
        return None
    try:
        return StepResult.model_validate_json(content)
    except ValidationError:
        raise StoreError(f"the result {store.url}/{keys.result} is damaged") from None


def load_result(store: Store, keys: StageKeys) -> StepResult:
    """The result of a stage that the ledger says has ended well."""
    if (result := find_result(store, keys)) is None:
        raise StoreError(f"the result {store.url}/{keys.result} is missing")
    return result


def save_result(store: Store, keys: StageKeys, result: StepResult) -> StepResult:
    """The first result of a stage stands, even if a worker that was given up for lost brings another."""
    return (
        result if store.create(keys.result, result.model_dump_json().encode()) else load_result(store, keys)
    )


def validation_scores(store: Store, campaign: str, experiment: str) -> tuple[float, ...]:
    return load_result(store, CampaignKeys(campaign).stage(experiment, "val")).scores


def fetch_checkpoint(store: Store, campaign: str, experiment: str, folder: Path) -> None:
    """Copy an experiment's checkpoint into `folder`, checking each file against its recorded hash."""
    keys = CampaignKeys(campaign).stage(experiment, "train")
    trained = load_result(store, keys)
    download_checked(store, f"{keys.checkpoint}/{trained.folder}", trained.files, folder)
