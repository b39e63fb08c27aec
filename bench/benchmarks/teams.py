"""Shares between API keys, a newcomer's first token, a key's rate, and the accuracy of usage."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import count
from statistics import fmean
from typing import Any

import aiohttp

from bench.benchmarks import prefix_batches
from bench.client import (
    finish_batch,
    for_each,
    read_metrics,
    request_json,
    session,
    start_batch,
    until_no_work,
)
from bench.figures import MILLISECONDS, PERCENT, Figure, percentile
from bench.harness import workloads
from bench.harness.chat import open_stream
from bench.harness.prefix_workloads import Question, questions_on_documents
from bench.harness.timeline import sum_of
from bench.harness.workloads import RequestSize
from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL
from bench.stack import Stack
from stoker.wire.endpoint import Endpoint
from worker.engine.metrics import EngineMetrics

# An answer of 4,000 tokens takes about half a minute.
FAST_SHAPE = Shape(slots=64, step_seconds=0.005)
SHORT, LONG = RequestSize(4, 40), RequestSize(4, 4_000)
WARM_UP_SECONDS, SHARE_SECONDS = 35, 60

CHAT_SHAPE = Shape(slots=64, step_seconds=0.02)
OPEN_CALLS, NEWCOMER_CHATS = 200, 80

TOKENS_PER_MINUTE, RATE_SECONDS = 60_000, 300


class _Team:
    """An API with keys, and a worker for each engine."""

    def __init__(self, stack: Stack, api: str, engines: Sequence[str]) -> None:
        self._stack, self.api, self.engines = stack, api, engines

    @classmethod
    async def start(cls, stack: Stack, shape: Shape, engine_count: int = 1) -> "_Team":
        engines = [await stack.simulator(shape) for _ in range(engine_count)]
        api, _ = await stack.fleet(*engines)
        return cls(stack, api, engines)

    async def member(self, name: str, **limits: Any) -> aiohttp.ClientSession:
        """Create an API key, and return a session that sends it."""
        http = await self._stack.enter_async_context(session(await self._stack.key(name, **limits)))
        await asyncio.sleep(1)  # Gives the API time to notice its first key.
        return http

    async def usage(self, http: aiohttp.ClientSession) -> tuple[int, int]:
        """Return the input tokens and the output tokens that the session's key has used."""
        rows = (await request_json(http, f"{self.api}/v1/usage"))["data"]
        return sum(row["input_tokens"] for row in rows), sum(row["output_tokens"] for row in rows)

    async def counters(self) -> EngineMetrics:
        """Return the metrics of all the engines, added up."""
        async with session() as http:
            return sum_of([await read_metrics(http, engine) for engine in self.engines])

    async def output_rate(self, seconds: float) -> float:
        before, began = (await self.counters()).generation_tokens, time.monotonic()
        await asyncio.sleep(seconds)
        return ((await self.counters()).generation_tokens - before) / (time.monotonic() - began)

    async def flood_rate(self, sizes: Sequence[RequestSize]) -> float:
        """The first engine's speed when it is sent twice what it can run, directly."""
        async with session() as http:

            async def ask(number: int) -> None:
                body = sizes[number % len(sizes)].body(MODEL)
                await request_json(http, self.engines[0] + Endpoint.CHAT, body)

            async with _open_calls(ask, 2 * FAST_SHAPE.slots):
                await asyncio.sleep(2)
                return await self.output_rate(10)


@asynccontextmanager
async def _open_calls(call: Callable[[int], Awaitable[object]], calls: int) -> AsyncIterator[None]:
    """Keep this many calls open until the block ends. Each gets a new number."""
    numbers = count()

    async def repeat() -> None:
        while True:
            await call(next(numbers))

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(repeat()) for _ in range(calls)]
        yield
        for task in tasks:
            task.cancel()


async def shares(stack: Stack, weight: int) -> list[Figure]:
    """Share an engine between a key with long jobs and this `weight`, and a key with short jobs."""
    team = await _Team.start(stack, FAST_SHAPE)
    flood = await team.flood_rate([LONG] + [SHORT] * 100)
    long, short = await team.member("long", weight=weight), await team.member("short")
    await start_batch(short, team.api, workloads.request_bodies([SHORT] * 30_000, MODEL))
    await start_batch(long, team.api, workloads.request_bodies([LONG] * 400, MODEL))
    await asyncio.sleep(WARM_UP_SECONDS)
    # Usage counts a job at its end, so the long jobs' tokens are the rest of the engine's count.
    before = (await team.usage(short))[1]
    rate = await team.output_rate(SHARE_SECONDS)
    share = 1 - ((await team.usage(short))[1] - before) / (rate * SHARE_SECONDS)
    name = f"Simulated, jobs of 4,000 and 40 tokens, weights {weight} and 1"
    fair = weight / (weight + 1)
    return [
        Figure(f"{name}: the first key's share", share, PERCENT, fair - 0.05, fair + 0.05),
        Figure(f"{name}: throughput relative to a flood", rate / flood, PERCENT, 0.97),
    ]


async def newcomer(stack: Stack, *, is_same_key: bool) -> list[Figure]:
    """Time a person's chats while a script keeps more calls open than the engine has slots."""
    team, rng = await _Team.start(stack, CHAT_SHAPE), random.Random(0)
    script = await team.member("script")
    person = script if is_same_key else await team.member("person")

    async def stream(http: aiohttp.ClientSession, size: RequestSize, user: str) -> float:
        body = size.body(MODEL) | {"stream": True, "user": user}
        async with open_stream(http, team.api + Endpoint.CHAT, body) as (response, ttft):
            await response.read()
        return ttft

    async def flood(_: int) -> None:
        await stream(script, RequestSize(80, rng.randint(100, 300)), "script")

    running: list[int] = []

    async def chat() -> list[float]:
        ttfts = []
        for _ in range(NEWCOMER_CHATS):
            ttfts.append(await stream(person, RequestSize(80, 5), "person"))
            await asyncio.sleep(rng.uniform(0.2, 0.8))
            running.append((await read_metrics(script, team.engines[0])).running)
        return ttfts

    async with _open_calls(flood, OPEN_CALLS):
        await asyncio.sleep(8)
        before, began = (await team.counters()).generation_tokens, time.monotonic()
        ttfts = await chat()
        rate = ((await team.counters()).generation_tokens - before) / (time.monotonic() - began)
    step_seconds, p95 = fmean(running) / rate, percentile(ttfts, 0.95)
    name = f"Simulated, beside {OPEN_CALLS} calls of another {'end user' if is_same_key else 'key'}"
    return [
        Figure(f"{name}: time to first token, p95", p95 * 1_000, MILLISECONDS),
        Figure(f"{name}: the same, in mean steps", p95 / step_seconds, "{:.1f}", maximum=4),
        Figure(f"{name}: slots in use", fmean(running) / CHAT_SHAPE.slots, PERCENT),
    ]


async def rate_limit(stack: Stack) -> list[Figure]:
    """Check that several workers together hold a key to its tokens a minute."""
    team = await _Team.start(stack, CHAT_SHAPE, engine_count=3)
    limited = await team.member("limited", tokens_per_minute=TOKENS_PER_MINUTE)
    await start_batch(limited, team.api, workloads.request_bodies(workloads.typical(5_000), MODEL))
    await asyncio.sleep(RATE_SECONDS)
    counters = await team.counters()
    relative = (counters.prompt_tokens + counters.generation_tokens) / (
        TOKENS_PER_MINUTE * RATE_SECONDS / 60
    )
    name = "Simulated, three workers for five minutes: the engines' tokens relative to the rate"
    return [Figure(name, relative, PERCENT, 0.9, 1.1)]


async def usage_accuracy(stack: Stack) -> list[Figure]:
    """Compare a key's usage with the engine's counters, when many clients disconnect early."""
    team, rng = await _Team.start(stack, CHAT_SHAPE), random.Random(0)
    http = await team.member("alice")

    async def stream(numbered: tuple[int, RequestSize]) -> None:
        number, size = numbered
        body = size.body(MODEL) | {"stream": True}
        async with open_stream(http, team.api + Endpoint.CHAT, body) as (response, _):
            if number % 3:
                await response.read()
            else:
                await asyncio.sleep(rng.random() * size.output_tokens * CHAT_SHAPE.step_seconds)
                response.close()

    await for_each(list(enumerate(workloads.typical(300))), stream, CHAT_SHAPE.slots)
    await until_no_work(http, team.api, poll_seconds=0.1)
    await asyncio.sleep(1)
    input_tokens, output_tokens = await team.usage(http)
    counters = await team.counters()
    name = "Simulated, a third of the streams hung up: usage relative to the engine's counter"
    return [
        Figure(f"{name}, input", input_tokens / counters.prompt_tokens, PERCENT, 0.98, 1.02),
        Figure(f"{name}, output", output_tokens / counters.generation_tokens, PERCENT, 0.98, 1.02),
    ]


async def documents(stack: Stack, lines: int = 12_000) -> list[Figure]:
    """The work of `documents-30k`: as one key's batch, and then split between two keys."""
    team = await _Team.start(stack, prefix_batches.SHAPE, prefix_batches.ENGINES)
    members = [await team.member(name) for name in ("alone", "first", "second")]
    file = questions_on_documents(
        lines, prefix_batches.QUESTIONS_PER_DOCUMENT, prefix_batches.DOCUMENT_TOKENS
    )

    async def run(http: aiohttp.ClientSession, questions: Sequence[Question]) -> None:
        await finish_batch(http, team.api, (each.body(MODEL) for each in questions))

    async def measure(keys: Sequence[aiohttp.ClientSession]) -> tuple[float, float]:
        before, began = await team.counters(), time.monotonic()
        parts = [[q for q in file if q.document % len(keys) == n] for n in range(len(keys))]
        await asyncio.gather(*map(run, keys, parts))
        seconds, after = time.monotonic() - began, await team.counters()
        cached = after.cached_tokens - before.cached_tokens
        return seconds, cached / (after.prompt_tokens - before.prompt_tokens)

    one_seconds, one_hit_rate = await measure(members[:1])
    two_seconds, two_hit_rate = await measure(members[1:])
    name = f"Simulated, {lines:,} questions on documents"
    return [
        Figure(f"{name}: hit rate with one key", one_hit_rate, PERCENT),
        Figure(f"{name}: hit rate with two keys", two_hit_rate, PERCENT),
        Figure(
            f"{name}: speed with two keys relative to one", one_seconds / two_seconds, PERCENT, 0.95
        ),
    ]
