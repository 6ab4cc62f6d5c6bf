"""What all pages share: the store behind a request, links, and rendering."""

from functools import partial
from typing import Any
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from branchwork.ledger.events import Proposed
from branchwork.ledger.history import History
from branchwork.report.links import Link, campaign_path, experiment_path
from branchwork.report.rendering import Renderer
from branchwork.ui.ledgers import Ledgers

_RENDERER = Renderer(__package__)


def ledgers_of(request: Request) -> Ledgers:
    ledgers: Ledgers = request.app.state.ledgers
    return ledgers


def root_of(request: Request) -> str:
    """The way from this page to the list of campaigns. Links are relative, to work below a proxy's prefix."""
    depth: int = request.scope["raw_path"].count(b"/") - 1
    return "../" * depth or "./"


def link_of(request: Request, name: str) -> Link:
    """Leads to the pages of that campaign's experiments."""
    folder = root_of(request) + experiment_path(name, "")
    return lambda id: folder + id


def proposal_of(request: Request, history: History) -> Proposed:
    """The experiment or rerun that the address names."""
    id = request.path_params["id"]
    if proposal := history.proposals.get(id) or history.reruns.get(id):
        return proposal
    raise HTTPException(404, f"{history.campaign.name} has no experiment {id}.")


def page(request: Request, template: str, status_code: int = 200, /, **variables: Any) -> Response:
    root = root_of(request)
    html = _RENDERER.render(
        template,
        root=root,
        campaign_link=lambda name: root + campaign_path(name),
        quote=partial(quote, errors="surrogateescape"),
        **variables,
    )
    return HTMLResponse(html, status_code, {"Content-Security-Policy": _RENDERER.policy})
