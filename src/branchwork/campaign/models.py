"""Checking a workload's language models before any experiment starts."""

from collections.abc import Mapping

from branchwork.config.campaign import Budget, Campaign
from branchwork.config.settings import Settings, runs_here
from branchwork.errors import UserError, require_extra
from branchwork.llm.model import Model


def models_of(workload: object, budget: Budget) -> dict[str, Model]:
    """Raises a UserError for a budget that these models could never use up."""
    listed = getattr(workload, "models", None)
    named = listed.items() if isinstance(listed, Mapping) else ()
    models = {key: model for key, model in named if isinstance(model, Model)}
    if models:
        require_extra("llm", "openai")
    elif not (budget.experiments or budget.time):
        raise UserError("budget: give experiments or time, since this workload calls no language model")
    if budget.cost and (unpriced := [key for key, model in models.items() if model.price is None]):
        raise UserError(
            f"budget.cost needs workload.{unpriced[0]}.price, such as {{input: 3, output: 15}} for a million "
            "tokens"
        )
    free = not any(model.cost(1, 1) for model in models.values())
    if free and not (budget.experiments or budget.time or budget.tokens):
        raise UserError("budget: give experiments, time or tokens, since the models' price is 0")
    return models


def check_servers(
    campaign: Campaign, models: Mapping[str, Model], settings: Settings, variables: Mapping[str, str]
) -> None:
    """Raises StopRun for a missing or refused key, an unknown model or a dead server.

    Where the stages run elsewhere, this machine may not reach the server, so their first call finds that out.
    """
    gpus = campaign.resources.propose.gpus
    for model in models.values():
        if settings.executor_for("propose", gpus) != "pool":  # a work pool's worker has variables of its own
            model.connection(variables)
        if runs_here(settings, "propose", gpus):
            from branchwork.llm.server import Server

            Server(model, variables).check()
