"""The benchmarks' HTTP client. It uses aiohttp, to take as little CPU as possible from a run."""

import asyncio
import io
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

import aiohttp
import orjson

from bench.polling import until
from shared import Json
from shared.logs import RateLimitedLog
from stoker.wire import ndjson
from worker.engine.metrics import EngineMetrics, parse_metrics

_retries = RateLimitedLog(logging.getLogger(__name__), "A request that will be sent again")

T = TypeVar("T")

MAX_RUN_SECONDS = 1_800


def session(api_key: str | None = None) -> aiohttp.ClientSession:
    authorization = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
        timeout=aiohttp.ClientTimeout(total=MAX_RUN_SECONDS),
        headers={"Content-Type": "application/json", **authorization},
        raise_for_status=True,
    )


async def request_json(
    http: aiohttp.ClientSession,
    url: str,
    body: Json | None = None,
    headers: dict[str, str] | None = None,
) -> Json:
    """POST `body`, or GET if there is none, and return the parsed response."""
    method, data = ("GET", None) if body is None else ("POST", orjson.dumps(body))
    async with http.request(method, url, data=data, headers=headers) as reply:
        answer: Json = orjson.loads(await reply.read())
    return answer


async def for_each(
    items: Sequence[T], action: Callable[[T], Awaitable[object]], concurrency: int
) -> None:
    """Run `action` on every item in order, with at most `concurrency` running at once."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await action(item)

    async with asyncio.TaskGroup() as tasks:
        for _ in range(min(concurrency, len(items))):
            tasks.create_task(work())
            await asyncio.sleep(0)  # Lets the first request leave before the last task is created.


async def retry_server_errors(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request after a connection error or a 5xx, as a real client would."""
    while True:
        try:
            return await request()
        except aiohttp.ClientError as error:
            if isinstance(error, aiohttp.ClientResponseError) and error.status < 500:
                raise
            _retries.error(error)
        await asyncio.sleep(1)


async def read_metrics(http: aiohttp.ClientSession, engine: str) -> EngineMetrics:
    async with http.get(f"{engine}/metrics") as reply:
        if metrics := parse_metrics(await reply.read()):
            return metrics
    raise RuntimeError(f"{engine} publishes no load metrics.")


async def start_batch(http: aiohttp.ClientSession, api: str, bodies: Iterable[Json]) -> Json:
    lines, headers = b"\n".join(map(orjson.dumps, bodies)), {"Content-Type": ndjson.MEDIA_TYPE}
    async with http.post(f"{api}/v1/batches", data=io.BytesIO(lines), headers=headers) as reply:
        batch: Json = await reply.json()
    return batch


async def run_batch(
    http: aiohttp.ClientSession, api: str, bodies: Iterable[Json]
) -> AsyncIterator[Json]:
    """Start a batch, and yield its results as they come. Every line must succeed."""
    batch = await start_batch(http, api, bodies)
    async with http.get(f"{api}/v1/batches/{batch['id']}/results?follow=true") as reply:
        async for line in reply.content:
            if not line.strip():
                continue
            if (result := orjson.loads(line))["error"]:
                raise RuntimeError(f"A line did not succeed: {result}")
            yield result


async def finish_batch(http: aiohttp.ClientSession, api: str, bodies: Iterable[Json]) -> None:
    """Run a batch to its end. Every line must succeed."""
    async for _ in run_batch(http, api, bodies):
        pass


async def has_work(http: aiohttp.ClientSession, api: str) -> bool:
    """Return whether Stoker has any queued or running job."""
    models = (await request_json(http, f"{api}/v1/status"))["models"]
    return any(model["running"] or any(model["queued"].values()) for model in models)


async def until_no_work(http: aiohttp.ClientSession, api: str, poll_seconds: float) -> None:
    async def is_idle() -> bool:
        return not await has_work(http, api)

    await until(is_idle, poll_seconds)
