"""A campaign file as the ledger keeps it, apart from the models that parse the user's file."""

import os
from typing import Any, Self

from pydantic import ConfigDict, Field, JsonValue

from branchwork.config.base import Stored
from branchwork.config.campaign import EXTERNAL, Campaign, Plugin
from branchwork.runtime.secrets.references import Hider


def apply_format_1_defaults(campaign: Campaign) -> Campaign:
    """`campaign` with the defaults that it had in format 1, for one that began in that format."""
    search = campaign.search
    search = search.replace(inherit=bool(search.inherit))
    if search.strategy.kind == "auto":
        scheduler = Plugin(kind="round-robin") if search.scheduler.kind == "auto" else search.scheduler
        merge = 0.2 if search.merge is None else search.merge
        search = search.replace(traces=search.fixed_traces, scheduler=scheduler, merge=merge)
    agent = Plugin(kind="sobol") if campaign.agent.kind == "auto" else campaign.agent
    return campaign.replace(search=search, agent=agent)


def apply_earlier_workload_defaults(campaign: Campaign) -> Campaign:
    """`campaign` with the options that its workload had by default, for one that began in format 1 or 2."""
    workload = campaign.workload
    if workload.kind == "grpo" and "model" in workload.options and "lora_rank" not in workload.options:
        return campaign.replace(workload=workload.model_dump(exclude_unset=True) | {"lora_rank": 0})
    return campaign


def apply_earlier_stop_default(campaign: Campaign) -> Campaign:
    """`campaign` with no stopping under a time budget unless it asks for it, as in formats 1 and 2."""
    if campaign.stopping and not campaign.budget.steps and "stop" not in campaign.search.model_fields_set:
        return campaign.replace(search=campaign.search.replace(stop="none"))
    return campaign


def keys_with_secrets(campaign: Campaign) -> dict[str, Any]:
    """The keys whose secrets stay out of the ledger. A study has none, as its clients need them."""
    kept = set() if campaign.is_study else {"workload", "agent", "observers"}
    return campaign.model_dump(mode="json", include=kept, exclude_unset=True)


def hide_secrets(campaign: Campaign, hider: Hider) -> Campaign:
    """`campaign` with a reference in place of each secret, which `hider` collects."""
    hidden = hider.hide(keys := keys_with_secrets(campaign))
    return campaign if hidden == keys else campaign.replace(**hidden)


class StoredCampaign(Stored):
    """The keys that the user wrote. Format 1 also spelled out every default.

    A key that is left out means its default in the format that wrote it. So when a default changes or a key
    is renamed, `restore` is the one place that translates what was stored.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    name: str
    workload: dict[str, JsonValue]
    budget: dict[str, JsonValue]

    @classmethod
    def of(cls, campaign: Campaign) -> Self:
        return cls.model_validate(campaign.model_dump(mode="json", exclude_unset=True))

    @property
    def is_study(self) -> bool:
        return self.workload.get("kind") == EXTERNAL

    def restore(self) -> Campaign:
        """Without the secrets that an earlier release stored.

        Raises a ValidationError if it has a key that this release does not know.
        """
        return hide_secrets(self.as_written(), Hider(os.environ))

    def secrets(self) -> dict[str, str]:
        """The name of each secret that it holds in the clear, by its value."""
        hide_secrets(self.as_written(), hider := Hider(os.environ))
        return {secret: name for name, secret in hider.found.items()}

    def as_written(self) -> Campaign:
        return Campaign.from_stored(self.model_dump())


def kept_its_baseline(campaign: StoredCampaign) -> bool:
    """`Opened.keep_baseline` for formats 1 and 2, in which it followed from the workload's kind."""
    return campaign.workload.get("kind") == "research"


def scored_itself(campaign: StoredCampaign) -> bool:
    """`Opened.scores_itself` for formats 1 and 2, in which it followed from the workload's options."""
    workload = campaign.workload
    is_guarded = workload.get("judge") and workload.get("sandbox") != "none"
    return workload.get("kind") == "research" and not is_guarded
