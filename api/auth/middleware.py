"""Authenticates each request by API key or job token, and ends it if the key is revoked.

The middleware runs before every route, so a new route needs a key unless it is in `PUBLIC_PATHS`.
"""

import asyncio
import re
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, status
from fastapi.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api import errors
from api.auth.api_keys import ApiKeyCache
from api.auth.caller import Caller, invalid_key, missing_key
from api.dashboard.assets import FILES
from api.http.websocket_messages import ErrorMessage
from shared.errors import StokerError
from shared.store.partitions import Partitions

PUBLIC_PATHS = frozenset({"/health", "/docs", "/openapi.json", *FILES})
# Seconds in which a WebSocket that connected without a key must send one.
WEBSOCKET_AUTH_TIMEOUT = 10.0

# The requests that a job's token may make.
_TOKEN_ROUTES = re.compile(r"GET /v1/jobs/([^/]+)(?:/events)?|POST /v1/jobs/([^/]+)/cancel")


class AuthSession:
    """The caller of one request or WebSocket.

    When the caller loses access, the session expires `deadline`, which cancels the route.
    """

    def __init__(self, api_keys: ApiKeyCache, deadline: asyncio.Timeout) -> None:
        self._api_keys = api_keys
        self._deadline = deadline
        self._caller: Caller | None = None

    @property
    def is_authenticated(self) -> bool:
        return self._caller is not None

    @property
    def caller(self) -> Caller:
        if not self._caller:
            raise missing_key()
        return self._caller

    def set_caller(self, caller: Caller) -> None:
        if self._caller and self._caller.digest != caller.digest:
            raise StokerError(409, "other_api_key", "This socket uses another key. Open a new one.")
        self._caller = caller
        self._disconnect_in(None)
        self.recheck()

    def wait_for_key(self) -> None:
        self._disconnect_in(WEBSOCKET_AUTH_TIMEOUT)

    def recheck(self) -> None:
        """Apply a change of the keys: take the new limits, or disconnect a revoked caller."""
        if not self._caller:
            return
        if current := self._api_keys.current(self._caller):
            self._caller = current
        else:
            self._disconnect_in(0)

    def disconnect_error(self) -> StokerError:
        return invalid_key() if self._caller and self._caller.digest else missing_key()

    def _disconnect_in(self, seconds: float | None) -> None:
        if not self._deadline.expired():
            now = asyncio.get_running_loop().time()
            self._deadline.reschedule(None if seconds is None else now + seconds)


class AuthMiddleware:
    def __init__(self, app: ASGIApp, api_keys: ApiKeyCache, partitions: Partitions) -> None:
        self._app = app
        self._api_keys = api_keys
        self._partitions = partitions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope["root_path"])
        if path in PUBLIC_PATHS:
            return await self._app(scope, receive, send)
        has_responded = False

        async def send_and_record(message: Message) -> None:
            nonlocal has_responded
            has_responded = True
            await send(message)

        try:
            async with asyncio.timeout(None) as deadline:
                session = scope["state"]["auth_session"] = AuthSession(self._api_keys, deadline)
                with self._api_keys.on_change(session.recheck):
                    await self._authenticate(HTTPConnection(scope), path, session)
                    return await self._app(scope, receive, send_and_record)
        except StokerError as failure:
            error = failure
        except TimeoutError:
            if not deadline.expired():
                raise
            error = session.disconnect_error()
        except asyncio.CancelledError:  # uvicorn cancels requests only when it shuts down.
            error = errors.stopping()
        if scope["type"] == "websocket":
            await _close_websocket(send, error, is_accepted=has_responded)
        elif not has_responded:  # A started response stays unfinished, so the connection breaks.
            await errors.as_response(error, path)(scope, receive, send)
        return None

    async def _authenticate(
        self, connection: HTTPConnection, path: str, session: AuthSession
    ) -> None:
        key, token = _api_key_of(connection, path), connection.query_params.get("token")
        if key or await self._api_keys.is_open():
            session.set_caller(await self._api_keys.identify(key))
        elif token:
            method = connection.scope.get("method", "GET")
            session.set_caller(await self._caller_for_token(token, f"{method} {path}"))
        elif path == "/v1/ws" and connection.scope["type"] == "websocket":
            session.wait_for_key()
        else:
            raise missing_key()

    async def _caller_for_token(self, token: str, request: str) -> Caller:
        if route := _TOKEN_ROUTES.fullmatch(request):
            job_id = route[1] or route[2]
            job = await self._partitions.of(job_id).jobs.by_token(job_id, token)
            if job and (caller := self._api_keys.caller_for_job_token(job)):
                return caller
        message = (
            "A token only reads, follows and cancels its own job, and only while that job is kept "
            "and its owner's key is valid."
        )
        raise StokerError(401, "invalid_token", message)


def _api_key_of(connection: HTTPConnection, path: str) -> str | None:
    scheme, _, key = connection.headers.get("authorization", "").partition(" ")
    if scheme and not key and path.startswith("/v2/"):  # RunPod also takes a key without "Bearer".
        return scheme
    if key.strip() and scheme.lower() == "bearer":
        return key.strip()
    return connection.headers.get("x-api-key")  # Anthropic's clients send this.


async def _close_websocket(send: Send, error: StokerError, *, is_accepted: bool) -> None:
    """Send the error as a message and close. A browser cannot read why a handshake was refused."""
    is_temporary = error.error.status == 503
    code = status.WS_1013_TRY_AGAIN_LATER if is_temporary else status.WS_1008_POLICY_VIOLATION
    with suppress(OSError, RuntimeError):  # The client has disconnected, or is not reading.
        async with asyncio.timeout(1):
            if not is_accepted:
                await send({"type": "websocket.accept"})
            text = ErrorMessage(error=error.error).model_dump_json()
            await send({"type": "websocket.send", "text": text})
            await send({"type": "websocket.close", "code": code})


async def _session_of(connection: HTTPConnection) -> AuthSession:
    session: AuthSession = connection.state.auth_session
    return session


async def _caller_of(connection: HTTPConnection) -> Caller:
    return (await _session_of(connection)).caller


SessionDep = Annotated[AuthSession, Depends(_session_of)]
CallerDep = Annotated[Caller, Depends(_caller_of)]
