"""Everything that can be refused is refused here, before any server starts."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from branchwork.campaign.advice.advisor import Advisor
from branchwork.campaign.code import CodeHash
from branchwork.campaign.models import models_of
from branchwork.config.campaign import Campaign, WorkloadSpec
from branchwork.config.settings import STEPS, Settings, StepName, runs_here
from branchwork.data import Splits
from branchwork.data.loading import load_splits
from branchwork.errors import UserError
from branchwork.llm.model import Model
from branchwork.runtime.machine import available_cpus, has_gpu
from branchwork.runtime.seeds import derive_seed
from branchwork.search.events import FinalTest
from branchwork.search.schedulers import ParentScheduler, Scheduler, build_scheduler
from branchwork.store import Store, open_store
from branchwork.workloads.command import Command
from branchwork.workloads.protocol import Workload
from branchwork.workloads.registry import BUILT_IN, build_workload, stages_of
from branchwork.workloads.script.workload import Script


@dataclass(frozen=True)
class Setup:
    """A campaign that is known to be runnable, and what it will run with."""

    campaign: Campaign
    folder: Path
    settings: Settings
    store: Store
    splits: Splits | None
    scheduler: Scheduler | ParentScheduler
    advisor: Advisor
    code: Callable[[], str]
    """Gives the hash of the code that a step would run if it started now."""
    steps: tuple[StepName, ...] = STEPS
    """The stages of one experiment."""
    final_test: FinalTest = "held-out"
    inputs: Mapping[str, Path] | None = None
    """For a script, which runs in a copy of `folder`: what is linked into that copy, by name."""
    function: bytes | None = field(default=None, repr=False)
    """The pickled objective of `api.optimize`."""
    inherits: bool | None = None
    """Whether the workload says that it trains on from its parents; None if it does not say."""
    variables: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    """The driver's environment, from before any server changed it."""
    models: Mapping[str, Model] = field(default_factory=dict)
    """The language models that the workload calls, by the key of their option."""
    changeable: tuple[str, ...] = ()
    """The workload's options that may change when the campaign is resumed, such as `llm.price`."""

    private: tuple[str, ...] = ()
    """Where the data and the store are. Paths within `folder` are relative, and so hold in a copy of it."""

    def with_model_variables(self, workload: WorkloadSpec) -> WorkloadSpec:
        """`workload`, forwarding the models' keys and addresses wherever its stages run."""
        names = [name for model in self.models.values() for name in model.variables]
        return workload.replace(env=tuple(dict.fromkeys([*workload.env, *names]))) if names else workload

    @property
    def counts(self) -> dict[str, int]:
        """The number of items in each split."""
        return _counts(self.splits)


def prepare(campaign: Campaign, folder: Path, settings: Settings, splits: Splits | None = None) -> Setup:
    """Writes nothing. Raises a UserError for whatever could not run.

    `folder` is the campaign file's. `splits`, if given, stand in for reading the campaign's data.
    """
    workload = build_workload(campaign.workload, folder)
    if "propose" in stages_of(workload) and campaign.search.is_adaptive:
        # The adaptive search is made for weights that gain by more training, and not for rewritten files.
        campaign = campaign.replace(search=campaign.search.replace(traces=campaign.search.fixed_traces))
    if hasattr(workload, "check_space"):
        workload.check_space(campaign.space)
    _check_placement(campaign, workload, folder, settings)
    store = open_store(settings.store)
    scheduler, advisor = build_scheduler(campaign.search.scheduler, folder), Advisor(campaign, store, folder)
    if splits is None:
        splits = _checked_splits(campaign, workload, folder)
    data_and_store = not_code(campaign, folder, store)
    private = _private(folder, data_and_store, splits)
    if hasattr(workload, "check_folder"):
        here = runs_here(settings, "train", campaign.resources.train.gpus)
        workload.check_folder(folder, [folder / path for path in private], here)
    inputs = None
    if isinstance(workload, Script):
        workload.check_campaign(campaign, _counts(splits))
        inputs = workload.linked(folder)
    leave_out = [*data_and_store, *(inputs or {}).values()]
    code = CodeHash(campaign.workload.kind, workload, folder, leave_out)
    in_place = inputs is None and runs_here(settings, "evaluate", campaign.resources.evaluate.gpus)
    return Setup(
        campaign=campaign,
        folder=folder,
        settings=settings,
        store=store,
        scheduler=scheduler,
        advisor=advisor,
        splits=splits,
        code=code if in_place else cache(code),  # a bundle is made once, and sees no later edit
        steps=stages_of(workload),
        final_test=_final_test(workload, splits),
        inherits=_inherits(workload),
        inputs=inputs,
        models=models_of(workload, campaign.budget),
        private=private,
        changeable=tuple(getattr(workload, "changeable", ())),
    )


def not_code(campaign: Campaign, folder: Path, store: Store) -> list[Path]:
    """The data and the store, which may lie within the campaign's folder."""
    data = [campaign.data.path, campaign.data.split_dir, campaign.data.data_dir] if campaign.data else []
    places = [folder / Path(place).expanduser() for place in (*data, store.url) if place]
    return [place for place in places if place != folder]


def _private(folder: Path, places: list[Path], splits: Splits | None) -> tuple[str, ...]:
    """The data's files are named too, since `data.path` may be a glob or the campaign's own folder."""
    files = {Path(file) for each in (splits._files.values() if splits else ()) for file in each.data_files}
    paths = [*places, *sorted(file for file in files if not any(map(file.is_relative_to, places)))]
    return tuple(str(path.relative_to(folder) if path.is_relative_to(folder) else path) for path in paths)


def _check_placement(
    campaign: Campaign, workload: Workload | Command, folder: Path, settings: Settings
) -> None:
    if campaign.workload.image and not isinstance(workload, Command):
        raise UserError("workload.image: only a command can run in your own image")
    for step in stages_of(workload):
        asked = getattr(campaign.resources, step)
        if campaign.workload.image and settings.executor_for(step, asked.gpus) in ("local", "ray"):
            raise UserError("workload.image: an image needs a container, so pass --executor docker")
        if not runs_here(settings, step, asked.gpus):
            continue
        if isinstance(workload, Command | Script):
            workload.check_runnable(folder)
        if asked.gpus and not has_gpu():
            raise UserError(f"resources.{step}.gpus: asks for {asked.gpus:g}, and this machine has no GPU")
        if asked.cpus > (cpus := available_cpus()):
            raise UserError(f"resources.{step}.cpus: asks for {asked.cpus:g}, and this machine has {cpus}")


def _checked_splits(campaign: Campaign, workload: Workload | Command, folder: Path) -> Splits | None:
    if campaign.data:
        splits = load_splits(campaign.data, folder)
    elif hasattr(workload, "make_splits"):
        return Splits.from_items(workload.make_splits(derive_seed(campaign.seed, "splits")))
    else:
        return None
    if hasattr(workload, "check_items"):
        # A user's code sees no test item before the final test, not even to check it.
        sealed = splits.test if campaign.workload.kind in BUILT_IN else ()
        workload.check_items([*splits.train, *splits.val, *sealed])
    return splits


def _counts(splits: Splits | None) -> dict[str, int]:
    return {str(split): count for split, count in splits.manifest.counts.items()} if splits else {}


def _inherits(workload: Workload | Command) -> bool | None:
    """A workload that proposes may read its parents from the store, where no one would see it."""
    says = getattr(workload, "inherits", None)
    return says if isinstance(says, bool) else "propose" in stages_of(workload) or None


def _final_test(workload: Workload | Command, splits: Splits | None) -> FinalTest:
    if getattr(workload, "own_test", False) is True:
        return "held-out"
    if "evaluate" not in stages_of(workload):
        return "none"
    if splits is None:
        return "validation"
    return "held-out" if splits.manifest.counts.get("test") else "none"
