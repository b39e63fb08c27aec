"""Speaks HTTP to one vLLM server."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing

import aiohttp
import httpx
import orjson

from shared.fleet import ModelCard, ModelList
from shared.jobs import Json, Request, tokens_of
from shared.logs import without_secrets
from shared.outcomes import Answered, HandedBack, Outcome
from worker.engine import faults
from worker.engine.answer import Answer
from worker.engine.http import Http, never_connected
from worker.engine.load import Load, read_load
from worker.engine.sse import EventSplitter

# No read timeout: a job may wait or think for as long as its own `timeout` allows.
JOB_TIMEOUTS = httpx.Timeout(None, connect=10)
# Far longer than a busy server takes, and short enough for a frozen one's jobs to move in ten.
LOOK_TIMEOUT = 7.0
# A worker that is short of CPU finds hundreds of chunks in every read. It takes them this many
# at a time, so that heartbeats and new chats do not wait behind them all.
CHUNKS_PER_TURN = 4
# Under --sse-keep-alive-interval, vLLM's server sends these even while its engine hangs.
_COMMENTS = re.compile(rb"(:[^\n]*\n+)+")

# Takes a chunk's choices, the rest of its fields, and the usage so far if the answer can continue.
OnChoices = Callable[[list[Json], Json, Json | None], None]


class EngineDownError(Exception):
    """The engine is not there, or not ready."""


class EngineSilentError(EngineDownError):
    """Its machine has frozen, or is cut off. No connection to it will break by itself."""


class Engine:
    def __init__(self, url: str, key: str | None = None) -> None:
        self.address = without_secrets(url)
        self.answered_at = -math.inf  # when it last gave a chunk or a whole answer
        self.http = Http(url, key)

    async def aclose(self) -> None:
        await self.http.aclose()

    async def models(self) -> list[ModelCard]:
        """What the engine serves, if it is healthy."""
        health = await self._look("/health")
        if health.is_server_error:
            raise EngineDownError(f"/health answers {health.status_code}")
        if health.headers.get("server") == "stoker":
            raise EngineDownError("that is Stoker's own API, and --engine must name vLLM")
        reply = await self._look("/v1/models")
        if reply.status_code == 401:
            raise EngineDownError(
                "it wants a key, or another one; set --engine-key, or a password in its URL"
            )
        if not reply.is_success:
            raise EngineDownError(f"/v1/models answers {reply.status_code}")
        try:
            return ModelList.model_validate_json(reply.content).data
        except ValueError as error:
            raise EngineDownError("/v1/models is not a list of models; is it vLLM?") from error

    async def load(self) -> Load | None:
        """None if the engine publishes no load."""
        reply = await self._look("/metrics")
        if reply.is_server_error:
            raise EngineDownError(f"/metrics answers {reply.status_code}")
        return read_load(reply.content)

    async def answer(self, request: Request, on_choices: OnChoices = lambda *_: None) -> Outcome:
        """Run a request. Cancelling this closes its socket, which makes vLLM abort it."""
        try:
            reply = await self.http.send("POST", request.endpoint, request.body, JOB_TIMEOUTS)
            async with aclosing(reply):
                if reply.status_code != 200:
                    return faults.refusal(request.endpoint, reply.status_code, await reply.aread())
                if request.stream and "json" not in reply.headers.get("content-type", ""):
                    return await _read_stream(request, self._reads(reply), on_choices)
                return _read_whole(request, b"".join([read async for read in self._reads(reply)]))
        except (httpx.TransportError, aiohttp.ClientError) as error:
            if never_connected(error):
                return HandedBack("the engine is down")
            return faults.fault("The connection to the engine was cut.")
        except (ValueError, TypeError, AttributeError):
            return faults.fault("The engine's answer is not in OpenAI's format.")

    async def _reads(self, reply: httpx.Response) -> AsyncIterator[bytes]:
        async for read in reply.aiter_raw():
            if not _COMMENTS.fullmatch(read):
                self.answered_at = time.monotonic()
            yield read

    async def _look(self, path: str) -> httpx.Response:
        try:
            reply = await self.http.send("GET", path, None, httpx.Timeout(LOOK_TIMEOUT))
            async with aclosing(reply):
                await reply.aread()
        except httpx.TimeoutException as error:
            raise EngineSilentError(f"it has not answered in {LOOK_TIMEOUT:g} s") from error
        except (httpx.TransportError, aiohttp.ClientError) as error:
            cause = "nothing listens there" if never_connected(error) else "it does not answer"
            raise EngineDownError(cause) from error
        return reply


def _read_whole(request: Request, body: bytes) -> Outcome:
    response = orjson.loads(body)
    if faults.is_error(response):  # vLLM 0.7 sends some with 200, even in place of a stream.
        return faults.reported_error(response)
    if request.stream:
        return faults.fault("The engine did not stream its answer.")
    return faults.shortfall(request.endpoint, response) or Answered(body, tokens_of(response))


async def _read_stream(
    request: Request, reads: AsyncIterator[bytes], on_choices: OnChoices
) -> Outcome:
    splitter, answer, complete = EventSplitter(), Answer(request.endpoint), False
    async for read in reads:
        for number, data in enumerate(splitter.feed(read), 1):
            if number % CHUNKS_PER_TURN == 0:
                await asyncio.sleep(0)
            if data == b"[DONE]":
                complete = True  # Reading on to the end keeps the connection for the next job.
                continue
            chunk = orjson.loads(data)
            if faults.is_error(chunk):
                return faults.reported_error(chunk)
            choices = chunk.pop("choices", None) or []
            usage = chunk.pop("usage", None) if choices and request.can_continue else None
            answer.add(choices, chunk)
            # An abort is kept from viewers, who might take it for the answer's end.
            if choices and not faults.is_aborted(choices):
                on_choices(choices, chunk, usage)
    if not complete:
        return faults.fault("The engine's stream ended early.")
    response = answer.response()
    answered = Answered(orjson.dumps(response), tokens_of(response))
    return faults.shortfall(request.endpoint, response) or answered
