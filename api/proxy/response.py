"""The response to a proxied request, whole or streamed. Its status is sent as late as possible."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from typing import NoReturn

import orjson
from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from api import errors
from api.http import sse
from api.proxy.fan_out import Subrequest
from api.proxy.frames import frames_for
from api.proxy.request import ProxiedRequest
from shared import Json
from shared.errors import StokerError
from shared.models.event import EncodedEvent
from shared.waiting import first_to_finish
from stoker.wire.job import Job

# Seconds of silence after which a stream gets a keep-alive comment.
KEEP_ALIVE_INTERVAL = 10.0
# If --worker-wait is no longer than this, no keep-alive is sent while the model has no worker, so
# that the wait can end in a real 503. Proxies commonly allow a minute of silence.
MAX_SILENT_WAIT = 45.0


class _ProxyResponse(Response, ABC):
    """Ends when the answer is sent, on a shutdown or a long outage, or on a disconnect."""

    _scope: Scope
    _receive: Receive
    _send: Send

    def __init__(self, request: ProxiedRequest) -> None:
        super().__init__()
        self._request = request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        try:
            unsent = await first_to_finish(
                self._answer(), self._request.raise_on_shutdown_or_outage(), _disconnect(receive)
            )
        except StokerError as failure:
            return await self._fail(failure)
        return await self._respond(unsent) if unsent else None

    @abstractmethod
    async def _answer(self) -> Response | None:
        """The response to send, or None if it has been streamed."""

    async def _fail(self, failure: StokerError) -> None:
        await self._respond(errors.as_response(failure, self._scope["path"]))

    async def _respond(self, response: Response) -> None:
        response.headers["X-Stoker-Job"] = self._request.first_job_id
        await response(self._scope, self._receive, self._send)


class WholeResponse(_ProxyResponse):
    """Sends nothing until every job has ended."""

    def __init__(self, request: ProxiedRequest, subscribe: Callable[[Job], Awaitable[Job]]) -> None:
        super().__init__(request)
        self._subscribe = subscribe

    async def _answer(self) -> Response:
        joined = await self._request.gather(lambda job, _: self._subscribe(job))
        if not self._request.fan_out.is_split:
            return Response(to_json(joined.head), media_type="application/json")
        length, pieces = joined.encoded()
        headers = {"Content-Length": str(length)}
        return StreamingResponse(pieces, headers=headers, media_type="application/json")


class StreamedResponse(_ProxyResponse):
    """Sends its status only with the first chunk or keep-alive, so a refusal is still a 400."""

    def __init__(
        self,
        request: ProxiedRequest,
        subscribe: Callable[[Job], AsyncGenerator[EncodedEvent | None]],
    ) -> None:
        super().__init__(request)
        self._subscribe = subscribe
        self._frames = frames_for(request.endpoint, request.fan_out.body)
        self._has_begun = self._is_after_keep_alive = False
        self._written_at = time.monotonic()
        self._writing = asyncio.Lock()

    async def _answer(self) -> None:
        joined = await first_to_finish(self._request.gather(self._relay), self._keep_alive())
        await self._write(self._frames.closing(joined.head), last=True)

    async def _relay(self, job: Job, subrequest: Subrequest) -> Job:
        """Subscribe to one job, send its deltas as vLLM's chunks, and return the ended job."""
        envelope: Json = {}
        seq, has_deltas = 0, False
        async with aclosing(self._subscribe(job)) as events:
            async for encoded in events:
                if not encoded:
                    continue
                event = orjson.loads(encoded.json)
                match event["type"]:
                    case "delta":
                        envelope, has_deltas = event["envelope"] or envelope, True
                        if frames := self._frames.encode_delta(event, envelope, subrequest):
                            await self._write(frames)
                    case "reset" if has_deltas:  # Chunks that were sent cannot be taken back.
                        message = "This answer was interrupted, and cannot continue from its text."
                        failure = StokerError(502, "engine_error", f"{message} Send it again.")
                        await self._request.jobs.fail(job, failure.error)
                        raise failure
                    case "done" if encoded.seq > seq + 1:
                        message = "The stream was read so slowly that the rest of it has expired."
                        raise StokerError(504, "events_expired", message)
                    case "done":
                        job = Job.model_validate(event["job"])
                seq = encoded.seq
        return job

    async def _keep_alive(self) -> NoReturn:
        may_wait_long = self._request.jobs.settings.worker_wait > MAX_SILENT_WAIT
        while True:
            await asyncio.sleep(KEEP_ALIVE_INTERVAL / 10)
            is_due = time.monotonic() - self._written_at >= KEEP_ALIVE_INTERVAL
            if is_due and (self._has_begun or self._request.has_worker or may_wait_long):
                await self._write(sse.KEEP_ALIVE)

    async def _fail(self, failure: StokerError) -> None:
        if not self._has_begun:
            return await super()._fail(failure)
        return await self._write(self._frames.error(failure), last=True)

    async def _write(self, frames: bytes, *, last: bool = False) -> None:
        async with self._writing:
            if not self._has_begun:
                self._has_begun = True
                headers = sse.response(()).raw_headers
                headers.append((b"x-stoker-job", self._request.first_job_id.encode()))
                await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            # `vllm bench serve` strips each read, and would take the next frame for part of the
            # keep-alive comment before it.
            body = sse.EMPTY_COMMENT + frames if self._is_after_keep_alive else frames
            self._is_after_keep_alive, self._written_at = frames == sse.KEEP_ALIVE, time.monotonic()
            await self._send({"type": "http.response.body", "body": body, "more_body": not last})


class DeferredResponse(Response):
    """Computes a JSON body only once it is being sent, so that a disconnect can cancel the work."""

    def __init__(self, compute: Callable[[], Coroutine[None, None, bytes]]) -> None:
        super().__init__()
        self._compute = compute

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if body := await first_to_finish(self._compute(), _disconnect(receive)):
            await Response(body, media_type="application/json")(scope, receive, send)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
