"""Every address that the server answers. None changes anything."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from branchwork.errors import BranchworkError
from branchwork.store.checkpoints import CheckpointPruned
from branchwork.ui.access import HEALTH, AccessControl
from branchwork.ui.ledgers import Ledgers
from branchwork.ui.pages import benchmarks, campaign, campaigns, compare, experiment, files
from branchwork.ui.responses import page

_CAMPAIGN = "/campaigns/{name}"
_EXPERIMENT = f"{_CAMPAIGN}/experiments/{{id}}"


def build_app(ledgers: Ledgers, password: str | None) -> Starlette:
    routes = [
        Route("/", campaigns.listing),
        Route("/compare", compare.side_by_side),
        Route(_CAMPAIGN, campaign.report),
        Route(f"{_CAMPAIGN}/report.html", campaign.offline_report),
        Route(f"{_CAMPAIGN}/winner", campaign.winner),
        Route(f"{_CAMPAIGN}/experiments", campaign.experiments),
        Route(_EXPERIMENT, experiment.details),
        Route(f"{_EXPERIMENT}/checkpoint.tar", files.checkpoint),
        Route(f"{_EXPERIMENT}/logs/{{stage}}", files.log),
        Route(f"{_EXPERIMENT}/files/{{group}}/{{path:path}}", files.file),
        Route("/benchmarks/{run:uuid}.{ending}", benchmarks.file),
        Route(HEALTH, lambda _: PlainTextResponse("ok")),
    ]
    app = Starlette(
        routes=routes,
        middleware=[Middleware(AccessControl, password)],
        exception_handlers={HTTPException: _error_page, BranchworkError: _error_page},
    )
    app.state.ledgers = ledgers
    return app


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = page(request, "error.html", error.status_code, code=error.status_code, cause=error.detail)
        response.headers.update(error.headers or {})
        return response
    code = 410 if isinstance(error, CheckpointPruned) else 503
    return page(request, "error.html", code, code=code, cause=str(error))
