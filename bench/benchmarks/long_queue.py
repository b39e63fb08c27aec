"""Whether operations on the queue slow down when a million jobs are queued."""

import time
from collections import defaultdict
from collections.abc import Awaitable
from typing import TypeVar

import aiohttp
import orjson

from bench.client import for_each, request_json, session
from bench.figures import MILLISECONDS, TIMES, Figure, percentile
from bench.simulator.server import MODEL
from bench.stack import Stack
from shared.models.job import Capacity, Request, Size
from shared.models.outcome import Requeued
from shared.store import Store
from shared.store.new_jobs import NewJob
from stoker.wire.endpoint import Endpoint
from stoker.wire.job import Priority

T = TypeVar("T")

OUTPUT_TOKENS = 5
SAMPLES = 300
DAY_SECONDS = 86_400
_BODY = {"model": MODEL, "prompt": "tell me more. " * 10, "max_tokens": OUTPUT_TOKENS}


async def long_queue(stack: Stack, queued: int = 1_000_000) -> list[Figure]:
    """Alternate between a short queue and a long queue, so that drift cancels."""
    short, long = [await _Queue.start(stack, count) for count in (1_000, queued)]
    async with session() as http:
        for _ in range(SAMPLES):
            await short.time_operations(http)
            await long.time_operations(http)
    figures: list[Figure] = []
    for operation in short.seconds:
        short_median, long_median = (
            percentile(queue.seconds[operation], 0.5) for queue in (short, long)
        )
        name = f"{queued:,} queued jobs: {operation}, median"
        figures += (
            Figure(name, long_median * 1000, MILLISECONDS),
            Figure(
                f"{name}, relative to 1,000 queued", long_median / short_median, TIMES, maximum=2
            ),
        )
    return figures


async def fill_queue(store: Store, jobs: int, tokens: int) -> None:
    """Queue jobs straight through the store, which is faster than through an API."""
    body = orjson.dumps(_BODY | {"max_tokens": tokens})
    request = Request(Endpoint.COMPLETIONS, stream=False, body=body)
    job = NewJob(
        request,
        MODEL,
        Size(sequences=1, prompt_tokens=35),
        Priority.NORMAL,
        timeout=DAY_SECONDS,
        expires_in=DAY_SECONDS,
        metadata={},
        keep_job=DAY_SECONDS,
        keep_events=DAY_SECONDS,
    )
    await for_each(range(jobs), lambda _: store.jobs.submit(job), concurrency=32)


class _Queue:
    """A Redis and an API with no worker, and the times measured on them by operation."""

    def __init__(self, api: str, store: Store) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self._api = api
        self._store = store

    @classmethod
    async def start(cls, stack: Stack, count: int) -> "_Queue":
        inner = await stack.enter_async_context(stack.inner())
        await inner.redis()
        _, api = await inner.api(model=(MODEL,))
        store = await inner.enter_async_context(Store(inner.redis_url))
        await fill_queue(store, count, OUTPUT_TOKENS)
        return cls(api, store)

    async def time_operations(self, http: aiohttp.ClientSession) -> None:
        jobs, claims = f"{self._api}/v1/jobs", self._store.claims
        job = await self._timed("submit", request_json(http, jobs, {"input": _BODY}))
        await self._timed("job status", request_json(http, f"{jobs}/{job['id']}"))
        await self._timed("cancel", request_json(http, f"{jobs}/{job['id']}/cancel", {}))
        await self._timed("queue status", request_json(http, f"{self._api}/v1/status"))
        reply = await self._timed("claim", claims.claim("bench", [MODEL], Capacity(1, 1, 100), 0))
        (claim,) = reply.claims
        await claims.finish(claim, Requeued("the benchmark only times the claim"))

    async def _timed(self, operation: str, work: Awaitable[T]) -> T:
        started = time.perf_counter()
        result = await work
        self.seconds[operation].append(time.perf_counter() - started)
        return result
