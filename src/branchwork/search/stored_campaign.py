"""A campaign file as the ledger keeps it, apart from the models that parse the user's file."""

from typing import Self

from pydantic import ConfigDict, Field, JsonValue

from branchwork.config.base import Stored
from branchwork.config.campaign import Campaign, Plugin


def with_first_defaults(campaign: Campaign) -> Campaign:
    """`campaign` as the first release read it, for one that began there."""
    search = campaign.search
    search = search.replace(traces=search.fixed_traces, inherit=bool(search.inherit))
    if search.scheduler.kind == "auto":
        search = search.replace(scheduler=Plugin(kind="round-robin"))
    if search.merge is None:
        search = search.replace(merge=0.2)
    agent = Plugin(kind="sobol") if campaign.agent.kind == "auto" else campaign.agent
    return campaign.replace(search=search, agent=agent)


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

    def restore(self) -> Campaign:
        """Raises a ValidationError if it has a key that this release does not know."""
        return Campaign.model_validate(self.model_dump())
