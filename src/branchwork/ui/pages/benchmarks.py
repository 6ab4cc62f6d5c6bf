"""The files that a run of the `benchmark` deployment has stored."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from branchwork.store.layout import benchmark_key
from branchwork.ui.responses import ledgers_of

_TYPES = {"csv": "text/csv", "ecdf.png": "image/png", "convergence.png": "image/png"}


def file(request: Request) -> Response:
    run, ending = str(request.path_params["run"]), request.path_params["ending"]
    if ending not in _TYPES or (content := ledgers_of(request).store.get(benchmark_key(run, ending))) is None:
        raise HTTPException(404, "There is no such file of a benchmark.")
    return Response(content, media_type=_TYPES[ending])
