"""Who may ask, and the headers that keep an answer from being used by another site."""

from base64 import b64decode
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from branchwork.ui.owners import is_another_user

HEALTH = "/health"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",  # for all but the pages, which set their own
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class AccessControl:
    """Middleware that asks for the password, or without one answers only its own user on loopback.

    Any web site can point a name of its own at 127.0.0.1 (DNS rebinding), so listening there is not enough.
    """

    def __init__(self, app: ASGIApp, password: str | None) -> None:
        self._app, self._password = app, password

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if scope["path"] == HEALTH:
            return None
        if self._password:
            if compare_digest(_given_password(headers), self._password.encode(errors="surrogateescape")):
                return None
            challenge = {"WWW-Authenticate": 'Basic realm="Branchwork", charset="UTF-8"'}
            return PlainTextResponse("Give the password, under any user name.", 401, challenge)
        if not _names_loopback(headers.get("host", "")):
            return PlainTextResponse("Without a password, branchwork ui answers only to localhost.", 403)
        if is_another_user(tuple(scope["client"]), tuple(scope["server"])):
            return PlainTextResponse("Without a password, branchwork ui answers only its own user.", 403)
        return None


def _given_password(headers: Headers) -> bytes:
    scheme, _, encoded = headers.get("authorization", "").partition(" ")
    try:
        return b64decode(encoded).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _names_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
