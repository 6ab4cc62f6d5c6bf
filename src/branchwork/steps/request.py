"""All that a worker needs to do one step. It holds no secret, so it may be logged and stored."""

from branchwork.config.base import Frozen
from branchwork.config.campaign import StepResources, WorkloadSpec
from branchwork.config.settings import StepName
from branchwork.config.space import Params
from branchwork.data.names import SplitName
from branchwork.store.layout import CampaignKeys, Stage, StageKeys


class StepRequest(Frozen):
    store: str
    campaign: str
    experiment: str
    stage: Stage
    workload: WorkloadSpec
    params: Params
    seed: int
    root_seed: int
    splits: str | None
    """The content hash of the data."""
    parents: tuple[str, ...] = ()
    """The experiments whose checkpoints training starts from."""
    resources: StepResources
    bundle: str | None = None
    """The content hash of the campaign's folder, for a step that runs away from its driver."""

    @property
    def step(self) -> StepName:
        return "train" if self.stage == "train" else "evaluate"

    @property
    def split(self) -> SplitName:
        return "val" if self.stage == "reval" else self.stage

    @property
    def place(self) -> StageKeys:
        return CampaignKeys(self.campaign).stage(self.experiment, self.stage)

    @property
    def title(self) -> str:
        return f"{self.campaign} {self.experiment} {self.stage}"
