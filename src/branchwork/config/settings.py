"""Where things run. None of it changes a campaign's results, so none of it is in the campaign file."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from branchwork.config.base import first_fault
from branchwork.errors import UserError

ExecutorName = Literal["ray", "docker", "pool"]
StepName = Literal["train", "evaluate"]
STEPS: tuple[StepName, ...] = ("train", "evaluate")


class Settings(BaseSettings):
    """Read from `BRANCHWORK_*` variables; flags take precedence."""

    model_config = SettingsConfigDict(env_prefix="BRANCHWORK_", env_ignore_empty=True, frozen=True)

    store: str = ".branchwork"
    executor: ExecutorName = "ray"
    train_executor: ExecutorName | None = None
    evaluate_executor: ExecutorName | None = None
    ray_address: str | None = None
    record_limit: bool = True
    cache: Path = Path("~/.cache/branchwork")

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """The variables, overridden by those flags that are not None."""
        given = {name: value for name, value in flags.items() if value is not None}
        try:
            return cls(**given)
        except ValidationError as error:
            (name, *_), cause = first_fault(error)
            where = name if name in given else f"BRANCHWORK_{name}".upper()
            raise UserError(f"{where}: {cause}") from None

    def executor_for(self, step: StepName, gpus: float) -> ExecutorName:
        return {"train": self.train_executor, "evaluate": self.evaluate_executor}[step] or self.executor
