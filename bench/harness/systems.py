"""The systems under test: the ways to put a backlog, and chats, in front of some engines."""

import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import aiohttp

from bench.client import (
    for_each,
    request_json,
    retry_server_errors,
    session,
    start_batch,
    until_no_work,
)
from bench.harness import peers
from bench.harness.timeline import Engine
from bench.redis_groups import Cluster
from bench.stack import Stack, until_workers_ready
from cli.children import Child
from shared import Json
from stoker.wire.endpoint import Endpoint

UNLIMITED = sys.maxsize


@dataclass(frozen=True, slots=True)
class JobTimes:
    """When a backlog of Stoker's jobs ran, by time.monotonic()."""

    first_start: float
    last_start: float
    last_finish: float


Send = Callable[[aiohttp.ClientSession, Sequence[Json]], Awaitable[JobTimes | None]]


@dataclass(frozen=True, slots=True)
class Deployment:
    """A system that has been started."""

    url: str  # where chats are sent
    # Sends a backlog. Returns when all is answered, unless the system says that it only enqueues.
    send: Send
    processes: dict[str, Child] = field(default_factory=dict)  # whose CPU time is reported
    api_keys: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class System:
    name: str
    start: Callable[[Stack, Sequence[Engine]], Awaitable[Deployment]]


def fixed_concurrency(concurrency: int, name: str = "") -> System:
    """A client that keeps `concurrency` requests in flight, and holds the rest of the backlog.

    Chats go straight to the first engine, and so bypass the client's queue.
    """

    async def start(_: Stack, engines: Sequence[Engine]) -> Deployment:
        urls = [engine.url for engine in engines]
        return Deployment(urls[0], partial(_send_requests, urls, concurrency))

    return System(name or f"concurrency {concurrency}", start)


def stock_arq(concurrency: int) -> System:
    """Unmodified arq, with a worker for each engine. `send` only enqueues.

    arq cannot stream, so chats go straight to the first engine.
    """

    async def start(stack: Stack, engines: Sequence[Engine]) -> Deployment:
        queue = await peers.start_arq(stack, engines, concurrency)
        await stack.enter_async_context(aclosing(queue))

        async def send(_: aiohttp.ClientSession, bodies: Sequence[Json]) -> None:
            for body in bodies:
                await queue.enqueue_job("complete_chat", body)

        return Deployment(engines[0].url, send)

    return System("stock arq", start)


def proxy(
    name: str,
    start_proxy: Callable[[Stack, Sequence[Engine]], Awaitable[str]],
    concurrency: int = UNLIMITED,
) -> System:
    """An HTTP proxy, by default sent the whole backlog at once. `start_proxy` returns its URL."""

    async def start(stack: Stack, engines: Sequence[Engine]) -> Deployment:
        url = await start_proxy(stack, engines)
        return Deployment(url, partial(_send_requests, [url], concurrency))

    return System(name, start)


def vllm_router(policy: str, concurrency: int = UNLIMITED) -> System:
    start = partial(peers.start_vllm_router, policy=policy)
    return proxy(f"vllm-router, {policy}", start, concurrency)


def stoker(workers_per_engine: int = 1, **worker_settings: Any) -> System:
    """Stoker with its workers ready. `send` only enqueues: it uploads the backlog as one batch."""

    async def start(stack: Stack, engines: Sequence[Engine]) -> Deployment:
        urls = [engine.url for engine in engines] * workers_per_engine
        api, processes = await stack.fleet(*urls, **worker_settings)
        return Deployment(api, partial(_upload_batch, api), processes)

    return System("Stoker", start)


def stoker_on_cluster(shards: int) -> System:
    """Like `stoker`, on a Redis Cluster without replicas."""

    async def start(stack: Stack, engines: Sequence[Engine]) -> Deployment:
        cluster = await Cluster.start(stack, shards)
        processes = {f"Redis {n}": each.child for n, each in enumerate(cluster.nodes, 1)}
        processes["API"], api = await stack.api()
        for number, engine in enumerate(engines, 1):
            processes[f"worker {number}"] = await stack.worker(engine.url)
        await until_workers_ready(api, len(engines))
        return Deployment(api, partial(_upload_batch, api), processes)

    return System(f"Stoker on {shards} shards", start)


async def _start_release(stack: Stack, engines: Sequence[Engine]) -> Deployment:
    api, processes = await peers.start_released_stoker(stack, engines)
    return Deployment(api, partial(_upload_batch, api), processes)


async def _upload_batch(api: str, http: aiohttp.ClientSession, bodies: Sequence[Json]) -> None:
    await start_batch(http, api, bodies)


async def _start_without_workers(stack: Stack, engines: Sequence[Engine]) -> Deployment:
    """Start Stoker so that `send` queues single jobs first, and only then starts the workers."""
    await stack.redis()
    _, api = await stack.api()

    async def send(_: aiohttp.ClientSession, bodies: Sequence[Json]) -> JobTimes:
        ids: list[str] = []
        async with session() as http:

            async def submit(body: Json) -> None:
                ids.append((await request_json(http, f"{api}/v1/jobs", {"input": body}))["id"])

            await for_each(bodies, submit, concurrency=16)
            for engine in engines:
                await stack.worker(engine.url)
            await until_no_work(http, api, poll_seconds=1)
            return _job_times([await request_json(http, f"{api}/v1/jobs/{id_}") for id_ in ids])

    return Deployment(api, send)


FLOOD = fixed_concurrency(UNLIMITED, "flood (all at once)")
STOKER = stoker()
STOKER_COLD_START = System("Stoker from a cold start", _start_without_workers)
RELEASED_STOKER = System("released Stoker", _start_release)
LITELLM = proxy("LiteLLM", peers.start_litellm)
VLLM_ROUTER = proxy("vllm-router", peers.start_vllm_router)
# The name under which a sweep's best fixed concurrency is reported.
TUNED_CONCURRENCY = "tuned concurrency"


async def _send_requests(
    urls: Sequence[str], concurrency: int, http: aiohttp.ClientSession, bodies: Sequence[Json]
) -> None:
    """Send the requests round-robin over `urls`, and retry those that a server drops."""

    async def send(number: int) -> None:
        url = urls[number % len(urls)] + (Endpoint.infer(bodies[number]) or Endpoint.CHAT)
        # vllm-router's session policies send all chats that lack a session to one engine.
        headers = {"X-Session-ID": f"backlog-{number}"}
        await retry_server_errors(partial(request_json, http, url, bodies[number], headers))

    await for_each(range(len(bodies)), send, concurrency)


def _job_times(jobs: Sequence[Json]) -> JobTimes:
    if failed := [job for job in jobs if job["status"] != "succeeded"]:
        raise RuntimeError(f"{len(failed)} jobs did not succeed. The first: {failed[0]}")
    to_monotonic = time.monotonic() - time.time()
    starts = [job["started_at"] + to_monotonic for job in jobs]
    return JobTimes(
        min(starts), max(starts), max(job["finished_at"] for job in jobs) + to_monotonic
    )
