"""Keeps other web sites, and the machine's other users, out of the dashboard."""

import ipaddress
import secrets
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    # Plotly styles its elements inline, and draws heat maps into data: images.
    "content-security-policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


class Guard:
    """Answers only to known host names, since a site may point its own name at this machine.

    An address needs no such check: only a page that came from it may read its answers. The
    runs' data needs the token too. That is no cookie, which every port of this host would be sent.
    """

    def __init__(self, app: ASGIApp, hosts: Iterable[str], token: str | None) -> None:
        self._app = app
        self._token = token
        self._hosts = {"localhost", *(host.lower() for host in hosts)}

    def _allows(self, header: str) -> bool:
        try:
            host = urlsplit(f"//{header}").hostname or ""
            return host in self._hosts or ipaddress.ip_address(host) is not None
        except ValueError:
            return False

    def _lacks_token(self, scope: Scope) -> bool:
        if self._token is None or not scope["path"].startswith("/api/"):
            return False
        given = QueryParams(scope["query_string"]).get("token", "")
        return not secrets.compare_digest(given.encode(), self._token.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if not self._allows(Headers(scope=scope).get("host", "")):
            advice = "Unknown host name. To allow it, start `tensortap serve` with --allow-host.\n"
            app = PlainTextResponse(advice, 400)
        elif self._lacks_token(scope):
            advice = (
                "The token is missing or wrong. Open the address that `tensortap serve` printed."
            )
            app = JSONResponse({"error": advice}, 403)
        await app(scope, receive, send_with_headers)
