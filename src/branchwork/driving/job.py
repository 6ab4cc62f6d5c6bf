"""Everything that can be refused is refused here, before any server starts."""

import hashlib
import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from branchwork.agents.advisor import Advisor
from branchwork.config.campaign import Campaign, Data
from branchwork.config.settings import STEPS, Settings
from branchwork.data import Splits, read_split_dir, split_dataset
from branchwork.errors import UserError
from branchwork.runtime.machine import available_cpus, has_gpu
from branchwork.runtime.seeds import derive_seed
from branchwork.search.schedulers import Scheduler, build_scheduler
from branchwork.store import Store, open_store
from branchwork.workloads.command import Command
from branchwork.workloads.protocol import Workload
from branchwork.workloads.registry import BUILT_IN, build_workload


@dataclass(frozen=True)
class Job:
    """A campaign that is known to be runnable, and what it will run with."""

    campaign: Campaign
    folder: Path
    settings: Settings
    store: Store
    splits: Splits | None
    scheduler: Scheduler
    advisor: Advisor
    code: str
    """A hash of the workload's code."""
    variables: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    """The driver's environment, from before any server changed it."""


def prepare(campaign: Campaign, folder: Path, settings: Settings) -> Job:
    """Writes nothing. `folder` is the campaign file's."""
    workload = build_workload(campaign.workload, folder)
    if hasattr(workload, "check_space"):
        workload.check_space(campaign.space)
    _check_placement(campaign, workload, folder, settings)
    store = open_store(settings.store)
    return Job(
        campaign=campaign,
        folder=folder,
        settings=settings,
        store=store,
        scheduler=build_scheduler(campaign.search.scheduler, folder),
        advisor=Advisor(campaign, store, folder),
        splits=_checked_splits(campaign, workload, folder),
        code=_code_hash(campaign, workload, folder),
    )


def _check_placement(
    campaign: Campaign, workload: Workload | Command, folder: Path, settings: Settings
) -> None:
    if campaign.workload.image and not isinstance(workload, Command):
        raise UserError("workload.image: only a command can run in your own image")
    for step in STEPS:
        asked = getattr(campaign.resources, step)
        if settings.executor_for(step, asked.gpus) != "ray":
            continue
        if campaign.workload.image:
            raise UserError("workload.image: an image needs a container, so pass --executor docker")
        if settings.ray_address:
            continue
        if isinstance(workload, Command):
            workload.check_runnable(folder)
        if asked.gpus and not has_gpu():
            raise UserError(f"resources.{step}.gpus: asks for {asked.gpus:g}, and this machine has no GPU")
        if asked.cpus > (cpus := available_cpus()):
            raise UserError(f"resources.{step}.cpus: asks for {asked.cpus:g}, and this machine has {cpus}")


def _checked_splits(campaign: Campaign, workload: Workload | Command, folder: Path) -> Splits | None:
    if campaign.data:
        splits = _read(campaign.data, folder)
    elif hasattr(workload, "make_splits"):
        return Splits.from_items(workload.make_splits(derive_seed(campaign.seed, "splits")))
    else:
        return None
    if hasattr(workload, "check_items"):
        # A user's code sees no test item before the final test, not even to check it.
        sealed = splits.test if campaign.workload.kind in BUILT_IN else ()
        workload.check_items([*splits.train, *splits.val, *sealed])
    return splits


def _read(data: Data, folder: Path) -> Splits:
    place = data.path or data.split_dir or ""
    source = place if place.startswith("s3://") else folder / Path(place).expanduser()
    if data.split_dir:
        return read_split_dir(source, group=data.group)
    return split_dataset(source, ratio=data.ratio, seed=data.seed, by=data.by, group=data.group)


def _code_hash(campaign: Campaign, workload: Workload | Command, folder: Path) -> str:
    """Of the files that the workload names, and the Python files beside them; a built-in has its version."""
    if isinstance(workload, Command):
        named = [folder / word for word in workload.run if not Path(word).is_absolute()]
    elif campaign.workload.kind in BUILT_IN:
        return version("branchwork")
    else:
        named = [Path(inspect.getfile(type(workload)))]
    files = {file for file in named if os.path.isfile(file)}  # noqa: PTH113 (a long argument is no error)
    files |= {other for file in files if file.suffix == ".py" for other in file.parent.glob("*.py")}
    digest = hashlib.sha256()
    for file in sorted(files):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:12]
