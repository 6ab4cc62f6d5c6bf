"""From an experiment in the ledger to the request for one of its stages."""

from branchwork.campaign.prepare import Setup
from branchwork.execution.request import FINAL_STAGES, StepRequest, step_of
from branchwork.runtime.seeds import derive_seed
from branchwork.search.history import History
from branchwork.store.layout import CampaignKeys, Stage
from branchwork.store.results import StepResult, find_result
from branchwork.store.view import CampaignView


def step_request(
    setup: Setup, history: History, id: str, stage: Stage, earlier: StepResult | None
) -> StepRequest:
    """`earlier` is the result of the stage before. For an evaluation it is looked up if it is not given."""
    campaign, proposal, step = history.campaign, history.proposal(id), step_of(stage)
    evaluating = step == "evaluate"
    if evaluating and earlier is None:
        earlier = find_result(setup.store, CampaignKeys(campaign.name).stage(id, "train"))
    return StepRequest(
        store=setup.store.url,
        campaign=campaign.name,
        experiment=id,
        stage=stage,
        workload=setup.with_model_variables(campaign.workload),
        params=proposal.params,
        seed=derive_seed(campaign.seed, "evaluate", stage) if evaluating else proposal.seed,
        root_seed=derive_seed(campaign.seed, "root"),
        splits=history.opened.splits,
        parents=proposal.parents if history.passes_parents and not evaluating else (),
        proposal=(proposal.rerun_of or id) if step == "train" and "propose" in setup.steps else None,
        follows=earlier.folder if earlier else "",
        validates=step != "propose" and "evaluate" not in setup.steps,
        inactive=tuple(name for name in campaign.space if name not in proposal.params),
        inputs={name: str(path) for name, path in (setup.inputs or {}).items()},
        code=setup.code(),
        resources=getattr(campaign.resources, step),
        view=_view(setup, history, id, stage) if setup.models or "propose" in setup.steps else None,
    )


def _view(setup: Setup, history: History, id: str, stage: Stage) -> CampaignView:
    budget, limited = history.campaign.budget, stage not in FINAL_STAGES and id not in history.reruns
    return CampaignView(
        url=setup.store.url,
        name=history.campaign.name,
        experiment=id,
        stage=stage,
        token_limit=budget.tokens if limited else None,
        cost_limit=budget.cost if limited else None,
        private=setup.private,
    )
