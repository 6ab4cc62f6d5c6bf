"""Every key that Branchwork writes. These names are the stored format: add to them, change none."""

from dataclasses import dataclass
from typing import Literal, get_args

from branchwork.config.campaign import check_name
from branchwork.errors import UserError, suggestion
from branchwork.store.protocol import Store

Stage = Literal["train", "val", "reval", "test"]
"""What one experiment can go through: training, validation, validation again as a finalist, the test."""
STAGES: tuple[Stage, ...] = get_args(Stage)


def campaign_names(store: Store) -> list[str]:
    return store.folders("campaigns")


def check_exists(store: Store, name: str) -> None:
    if name not in (names := campaign_names(store)):
        raise UserError(f"there is no campaign {name!r} in {store.url}; {suggestion(name, names)}")


def numbered(store: Store, prefix: str, after: str = "") -> list[int]:
    """The numbers of the ledger entries or leases below `prefix`."""
    stems = (key.rpartition("/")[2].removesuffix(".json") for key in store.keys(prefix, after))
    return [int(stem) for stem in stems if stem.isdecimal()]


def split_key(digest: str, split: str) -> str:
    return f"splits/{digest}/{split}.jsonl"


def split_manifest_key(digest: str) -> str:
    return f"splits/{digest}/split_manifest.json"


def bundle_key(digest: str) -> str:
    return f"bundles/{digest}"


def benchmark_key(run: str) -> str:
    return f"benchmarks/{run}.csv"


@dataclass(frozen=True)
class StageKeys:
    root: str

    @property
    def result(self) -> str:
        """Written last: a stage that has one is not run again."""
        return f"{self.root}/result.json"

    @property
    def request(self) -> str:
        """Written for a step that runs away from its driver."""
        return f"{self.root}/request.json"

    @property
    def log(self) -> str:
        return f"{self.root}/log.txt"

    @property
    def checkpoint(self) -> str:
        return f"{self.root}/checkpoint"

    @property
    def resume(self) -> str:
        return f"{self.root}/resume"

    @property
    def artifacts(self) -> str:
        return f"{self.root}/artifacts"


@dataclass(frozen=True)
class CampaignKeys:
    name: str

    def __post_init__(self) -> None:
        check_name(self.name)

    @property
    def root(self) -> str:
        return f"campaigns/{self.name}"

    @property
    def ledger(self) -> str:
        return f"{self.root}/ledger"

    @property
    def experiments(self) -> str:
        return f"{self.root}/experiments"

    @property
    def leases(self) -> str:
        return f"{self.root}/leases"

    @property
    def agents(self) -> str:
        return f"{self.root}/agents"

    @property
    def inbox(self) -> str:
        return f"{self.root}/inbox"

    @property
    def report(self) -> str:
        return f"{self.root}/report.html"

    def entry(self, number: int) -> str:
        return f"{self.ledger}/{number:08}.json"

    def pack(self, last: int) -> str:
        return f"{self.root}/packs/{last:08}.jsonl"

    def lease(self, number: int) -> str:
        return f"{self.leases}/{number:08}.json"

    def stage(self, experiment: str, stage: Stage) -> StageKeys:
        return StageKeys(f"{self.experiments}/{experiment}/{stage}")
