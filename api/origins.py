"""Keeps pages of other origins out.

CORS alone does not: a browser opens a WebSocket, or posts a form, without asking first.
"""

from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from api import errors
from shared.errors import StokerError


class OriginGuard:
    def __init__(self, app: ASGIApp, allowed: Sequence[str]) -> None:
        self._app = app
        self._allowed = allowed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._admits(Headers(scope=scope)):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # Before the handshake, that is a 403.
        else:
            message = "Pages of this origin may not call the API. Allow it with --cors-origin."
            await errors.as_response(StokerError(403, "origin_refused", message))(
                scope, receive, send
            )

    def _admits(self, headers: Headers) -> bool:
        origin = headers.get("origin")
        return (
            origin is None
            or origin in self._allowed
            or "*" in self._allowed
            or origin.partition("://")[2] == headers.get("host")
            or headers.get("sec-fetch-site") == "same-origin"  # A proxy may have changed the host.
        )
