"""An experiment's files and logs. They are shown as text or sent as downloads, never as markup."""

import codecs
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from urllib.parse import unquote

from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response

from branchwork.runtime.controls import plain
from branchwork.store.layout import STAGES
from branchwork.store.results import fetch_checkpoint
from branchwork.ui.contents import Contents
from branchwork.ui.responses import ledgers_of, link_of, page, proposal_of

_PREVIEWED, _SHOWN = 20_000_000, 200_000
"""The largest file that is fetched in order to be shown, and the bytes of a text that are shown."""
_PICTURES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def log(request: Request) -> Response:
    stage = next((stage for stage in STAGES if stage == request.path_params["stage"]), None)
    if stage is None or (content := _contents(request).log(stage)) is None:
        raise HTTPException(404, "There is no such log.")
    return Response(content, media_type="text/plain")


def file(request: Request) -> Response:
    """A page that shows the file, or with `?download` the file itself."""
    contents, group = _contents(request), request.path_params["group"]
    path = _path_in(request, group)
    size = contents.size(group, path)
    if "download" in request.query_params:
        return _download(plain(PurePosixPath(path).name), partial(contents.fetch, group, path))
    content = None
    if size <= _PREVIEWED:
        with TemporaryDirectory() as scratch:
            content = contents.fetch(group, path, Path(scratch)).read_bytes()
    picture = _PICTURES.get(PurePosixPath(path).suffix.lower()) if content else None
    return page(
        request,
        "file.html",
        name=contents.name,
        id=contents.id,
        link=link_of(request, contents.name),
        group=group,
        path=path,
        size=size,
        content=content,
        picture=picture,
        text=None if content is None or picture else _text(content[:_SHOWN]),
        cut=content is not None and len(content) > _SHOWN,
    )


def checkpoint(request: Request) -> Response:
    """The whole checkpoint. A link in it stays a link, so nothing is read through one."""
    contents = _contents(request)
    if not contents.group("checkpoint"):
        raise HTTPException(404, f"{contents.id} has no checkpoint in the store.")
    title = f"{contents.name}-{contents.id}"

    def pack(scratch: Path) -> Path:
        fetch_checkpoint(ledgers_of(request).store, contents.name, contents.id, scratch / "all")
        contents.mask(scratch / "all")
        with tarfile.open(file := scratch / "all.tar", "w") as archive:
            archive.add(scratch / "all", title)
        return file

    return _download(f"{title}.tar", pack)


def _contents(request: Request) -> Contents:
    ledgers, name = ledgers_of(request), request.path_params["name"]
    with ledgers.current(name) as history:
        return Contents(ledgers.store, history, proposal_of(request, history).id)


def _path_in(request: Request, group: str) -> str:
    """The file's path, read from the raw URL, since a file's name need not be UTF-8."""
    sent = request.scope["raw_path"].decode("latin-1")
    return unquote(sent.partition(f"/files/{group}/")[2], errors="surrogateescape")


def _download(name: str, write: Callable[[Path], Path]) -> Response:
    """Through a temporary file, so that it may be large, and its hash is checked before it is sent."""
    scratch = TemporaryDirectory()  # also removes itself once nothing refers to it
    file = write(Path(scratch.name))
    return FileResponse(
        file, media_type="application/octet-stream", filename=name, background=BackgroundTask(scratch.cleanup)
    )


def _text(start: bytes) -> str | None:
    """The content as text, or None if it is not UTF-8. The last character may be cut off."""
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(start)
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text.replace("\r\n", "\n")
