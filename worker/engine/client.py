"""The client of one vLLM server: runs requests, checks its health and reads its metrics."""

import math
import re
import secrets
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress

import httpx

from shared.endpoints import ADAPTERS
from shared.models.job import Request
from shared.models.outcome import Outcome, Requeued
from shared.tracing import REQUEST_ID
from stoker.safe_text import without_secrets
from stoker.wire.fleet import ModelCard, ModelList
from worker.engine import errors
from worker.engine.form import as_form
from worker.engine.http import TRANSPORT_ERRORS, Http, body_of, never_connected
from worker.engine.metrics import EngineMetrics, parse_metrics
from worker.engine.pacing import ReadPacer
from worker.engine.replies import ReplyReader
from worker.engine.streams import OnChoices, OnEvents, stream_for

# No read timeout: a job may produce nothing for as long as its own `timeout` allows.
JOB_TIMEOUTS = httpx.Timeout(None, connect=10)
# Seconds for a health check or a metrics poll. That is far longer than a busy engine takes, and
# short enough for a frozen engine's jobs to be requeued within ten seconds.
POLL_TIMEOUT_SECONDS = 7.0
# Why an engine is down while the worker has no model loaded.
NOT_LOADED = "the worker is starting it"
_DOWN = Requeued("the engine is down")
# With --sse-keep-alive-interval, vLLM sends SSE comments even while its engine hangs.
_SSE_COMMENTS = re.compile(rb"(:[^\n]*\n+)+")


class EngineDownError(Exception):
    """The engine is unreachable or not ready. The message says why."""


class EngineGoneError(EngineDownError):
    """The engine's port is closed, or /health fails. Existing connections may still stay open."""


class EngineSilentError(EngineDownError):
    """The engine's machine is frozen or cut off, so its connections hang instead of breaking."""


class Engine:
    def __init__(self, url: str | None, key: str | None = None) -> None:
        """`url` is None for a worker that starts its own engines, which calls `set_url` later."""
        self.answered_at = -math.inf  # when the engine last sent a chunk or a whole answer
        self.http = Http("", key)
        self._reader, self._pacer = ReplyReader(), ReadPacer()
        self._request_ids_in_use: set[str] = set()
        self.set_url(url)

    def set_url(self, url: str | None) -> None:
        self.address = without_secrets(url) if url else None
        if url:
            self.http.set_url(url)

    async def aclose(self) -> None:
        await self.http.aclose()

    async def models(self) -> list[ModelCard]:
        """Check the engine's health and list its models. Raises `EngineDownError`."""
        health = await self._get("/health")
        if health.is_server_error:
            raise EngineGoneError(f"/health answers {health.status_code}")
        if health.headers.get("server") == "stoker":
            raise EngineDownError("that is Stoker's own API, and --engine must name vLLM")
        reply = await self._get("/v1/models")
        if reply.status_code == 401:
            raise EngineDownError(
                "its API key is missing or wrong; set --engine-key, or put a password in its URL"
            )
        if not reply.is_success:
            raise EngineDownError(f"/v1/models answers {reply.status_code}")
        try:
            return ModelList.model_validate_json(reply.content).data
        except ValueError as error:
            raise EngineDownError("/v1/models is not a list of models; is it vLLM?") from error

    async def version(self) -> str | None:
        """vLLM's version, or None if a proxy hides it. Raises `EngineDownError`."""
        reply = await self._get("/version")
        with suppress(ValueError, LookupError, TypeError):
            return str(reply.json()["version"])[:100]
        return None

    async def metrics(self) -> EngineMetrics | None:
        """Read the engine's load metrics, or None if it has none. Raises `EngineDownError`."""
        reply = await self._get("/metrics")
        if reply.is_server_error:
            raise EngineDownError(f"/metrics answers {reply.status_code}")
        return parse_metrics(reply.content)

    async def answer(
        self,
        request: Request,
        on_choices: OnChoices = lambda *_: None,
        on_events: OnEvents = lambda *_: None,
        headers: Mapping[str, str] | None = None,
    ) -> Outcome:
        """Run a request. Cancelling the call closes the socket, and vLLM aborts the request."""
        if not self.address:
            return _DOWN
        adapter, body, headers = ADAPTERS[request.endpoint], request.body, dict(headers or {})
        if adapter.file_field:
            headers["content-type"], body = as_form(body, adapter.file_field)
        try:
            with self._unique_request_id(headers):
                reply = await self.http.send("POST", request.endpoint, body, JOB_TIMEOUTS, headers)
                async with aclosing(reply):
                    is_json = "json" in reply.headers.get("content-type", "")
                    if request.stream and reply.status_code == 200 and not is_json:
                        stream = stream_for(request, on_choices, on_events)
                        paced = self._pacer.reads(body_of(reply), lambda: stream.has_begun)
                        async with aclosing(paced):
                            return await self._reader.stream(stream, self._noting_progress(paced))
                    # A hung engine still tokenizes, so such a reply is no sign of progress.
                    reads = reply.aiter_raw()
                    if adapter.needs_slot and reply.is_success:
                        reads = self._noting_progress(reads)
                    return await self._reader.whole(request, reply.status_code, reads)
        except TRANSPORT_ERRORS as error:
            if never_connected(error):
                return _DOWN
            return errors.bad_answer("The connection to the engine was cut.")

    @contextmanager
    def _unique_request_id(self, headers: dict[str, str]) -> Iterator[None]:
        """Add a suffix to the request id if another request in the engine has the same id.

        vLLM aborts requests by their id, and its older versions mix up requests that share one.
        """
        if (request_id := headers.get(REQUEST_ID, "")) in self._request_ids_in_use:
            request_id = headers[REQUEST_ID] = f"{request_id}-{secrets.token_hex(4)}"
        if request_id:
            self._request_ids_in_use.add(request_id)
        try:
            yield
        finally:
            self._request_ids_in_use.discard(request_id)

    async def _noting_progress(self, reads: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Yield a reply's bytes, and set `answered_at`, by which the watchdog sees progress."""
        async for read in reads:
            if not _SSE_COMMENTS.fullmatch(read):
                self.answered_at = time.monotonic()
            yield read

    async def _get(self, path: str) -> httpx.Response:
        if not (address := self.address):
            raise EngineGoneError(NOT_LOADED)
        try:
            reply = await self.http.fetch("GET", path, None, httpx.Timeout(POLL_TIMEOUT_SECONDS))
        except httpx.TimeoutException as error:
            raise EngineSilentError(f"it has not answered in {POLL_TIMEOUT_SECONDS:g} s") from error
        except TRANSPORT_ERRORS as error:
            cause = "nothing listens there" if never_connected(error) else "it does not answer"
            raise EngineGoneError(cause) from error
        if address != self.address:  # The reply is from the engine before a swap.
            raise EngineGoneError(NOT_LOADED)
        return reply
