"""What it costs to stand between client and engine, for each streamed token and for each job."""

import asyncio
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median

import aiohttp
import orjson

from bench.client import session
from bench.figures import COUNT, MICROSECONDS, PERCENT, TIMES, TOKENS_PER_SECOND, Figure
from bench.harness import workloads
from bench.harness.peers import AUTHORIZATION
from bench.harness.run import run_end_to_end, start_run
from bench.harness.systems import (
    LITELLM,
    STOKER,
    STOKER_COLD_START,
    UNLIMITED,
    VLLM_ROUTER,
    Deployment,
    System,
    fixed_concurrency,
)
from bench.harness.timeline import Engine
from bench.harness.workloads import RequestSize
from bench.processes import CpuMeter
from bench.simulator import text
from bench.simulator.scheduler import Shape
from bench.stack import Stack
from shared import Json
from shared.endpoints import ADAPTERS
from shared.endpoints.event_stream import EventStreamAdapter
from stoker.wire.endpoint import Endpoint

STREAMS, STREAM_TOKENS_PER_SECOND = 256, 50
ENDLESS_CHAT = RequestSize(input_tokens=9, output_tokens=500_000)
WARM_UP_SECONDS, MEASURED_SECONDS = 8, 15
STREAMING_ROUTES = (Endpoint.CHAT, Endpoint.MESSAGES, Endpoint.RESPONSES)
# An engine so fast that the system in front of it is the bottleneck.
INSTANT = Shape(slots=1_024, step_seconds=0.001, seconds_per_sequence=0, seconds_per_prompt_token=0)
JOBS_PER_SECOND = "{:,.0f} jobs/s"
DIRECT = fixed_concurrency(UNLIMITED, "direct")


@dataclass(frozen=True, slots=True)
class Streams:
    throughput: float  # tokens per second that reach the clients
    exact: int  # streams whose text is exactly the engine's
    cores: dict[str, float]  # used by each process


async def streams(stack: Stack) -> list[Figure]:
    engine = await streaming_engine(stack)
    results = {}
    for system in (DIRECT, LITELLM, VLLM_ROUTER, STOKER):
        async with start_run(stack, [engine], system) as run:
            results[system] = await read_streams(run.deployment, engine.model)
    name = f"Simulated, {STREAMS} streams at {STREAM_TOKENS_PER_SECOND} tokens/s"
    figures: list[Figure] = []
    for system, result in results.items():
        minimum, maximum = (STREAMS, STREAMS) if system is STOKER else (-math.inf, math.inf)
        figures += (
            Figure(f"{name}: delivered", result.throughput, TOKENS_PER_SECOND, system=system.name),
            Figure(f"{name}: exact texts", result.exact, COUNT, minimum, maximum, system.name),
        )
    stoker, direct, litellm = (results[each].throughput for each in (STOKER, DIRECT, LITELLM))
    return [
        *figures,
        Figure(f"{name}: Stoker relative to direct", stoker / direct, PERCENT, minimum=0.98),
        Figure(f"{name}: Stoker relative to LiteLLM", stoker / litellm, TIMES, minimum=5),
        *_cpu_figures(f"{name}: CPU per token", results[STOKER].cores, stoker),
    ]


async def streams_by_route(stack: Stack, rounds: int = 3) -> list[Figure]:
    """Compare the CPU that a streamed token costs on each route. The routes take turns."""
    engine = await streaming_engine(stack)
    costs: dict[Endpoint, list[float]] = {route: [] for route in STREAMING_ROUTES}
    exact = dict.fromkeys(STREAMING_ROUTES, STREAMS)
    for route in STREAMING_ROUTES * rounds:
        async with start_run(stack, [engine], STOKER) as run:
            result = await read_streams(run.deployment, engine.model, route)
        costs[route].append(1e6 * sum(result.cores.values()) / result.throughput)
        exact[route] = min(exact[route], result.exact)
    figures = []
    for route in STREAMING_ROUTES:
        name, cost = f"Simulated, {STREAMS} streams on {route}", median(costs[route])
        figures.append(Figure(f"{name}: exact texts", exact[route], COUNT, STREAMS, STREAMS))
        figures.append(Figure(f"{name}: CPU per token", cost, MICROSECONDS))
        if route is not Endpoint.CHAT:
            ratio = cost / median(costs[Endpoint.CHAT])
            figures.append(Figure(f"{name}: relative to a chat", ratio, TIMES, maximum=1.2))
    return figures


async def one_token_jobs(stack: Stack, jobs: int = 15_000) -> list[Figure]:
    """Measure jobs per second. Each job has one output token, so tokens count jobs."""
    engine = Engine(await stack.simulator(INSTANT))
    backlog = workloads.generate(4 * jobs, 9, range(1, 2))
    async with start_run(stack, [engine], fixed_concurrency(256), backlog) as run:
        await run.timeline.wait_for(len(backlog))
    direct = run.timeline.throughput(0, len(backlog))

    bodies = workloads.request_bodies(backlog[:jobs], engine.model)
    rarely_sampled = [Engine(engine.url, sample_seconds=1)]
    stoker = jobs / (await run_end_to_end(stack, rarely_sampled, STOKER_COLD_START, bodies)).seconds

    lines_per_second, cores = await run_lines(stack, engine, STOKER, jobs)
    name = "Simulated, one-token jobs"
    return [
        Figure(f"{name}: direct", direct, JOBS_PER_SECOND),
        Figure(f"{name}: through one worker", stoker, JOBS_PER_SECOND),
        Figure(f"{name}: Stoker relative to direct", stoker / direct, PERCENT, minimum=0.15),
        *_cpu_figures(f"{name}: CPU per batch line", cores, lines_per_second),
    ]


async def run_lines(
    stack: Stack, engine: Engine, system: System, lines: int
) -> tuple[float, dict[str, float]]:
    """Run part of a batch of one-token lines. Returns lines per second, and cores by process."""
    backlog = workloads.generate(4 * lines, 9, range(1, 2))
    async with start_run(stack, [engine], system, backlog) as run:
        start = await run.timeline.wait_for(lines / 5)
        meter = CpuMeter(run.deployment.processes)
        return run.timeline.throughput(start, await run.timeline.wait_for(lines)), meter.cores()


async def streaming_engine(stack: Stack) -> Engine:
    step = 1 / STREAM_TOKENS_PER_SECOND - STREAMS * Shape().seconds_per_sequence
    return Engine(await stack.simulator(Shape(step_seconds=step)))


def _cpu_figures(name: str, cores: Mapping[str, float], per_second: float) -> list[Figure]:
    return [
        Figure(f"{name}, {process}", 1e6 * used / per_second, MICROSECONDS)
        for process, used in cores.items()
    ]


async def read_streams(
    deployment: Deployment, model: str, route: Endpoint = Endpoint.CHAT
) -> Streams:
    """Count tokens at the clients, since the engine cannot tell whether a proxy keeps up.

    The bytes are parsed only after the measurement, so that parsing takes no CPU from it.
    """
    bodies: list[Json] = [ENDLESS_CHAT.body(model) | {"stream": True} for _ in range(STREAMS)]
    received = [bytearray() for _ in bodies]

    async def read(http: aiohttp.ClientSession, number: int) -> None:
        body = bodies[number]
        if route is Endpoint.RESPONSES:
            body = body | {"input": body["messages"], "max_output_tokens": body["max_tokens"]}
        async with http.post(deployment.url + route, json=body, headers=AUTHORIZATION) as response:
            async for data in response.content.iter_any():
                received[number] += data

    async with session() as http, asyncio.TaskGroup() as tasks:
        readers = [tasks.create_task(read(http, number)) for number in range(STREAMS)]
        await asyncio.sleep(WARM_UP_SECONDS)
        started, warm_up_bytes = time.monotonic(), list(map(len, received))
        meter = CpuMeter(deployment.processes)
        await asyncio.sleep(MEASURED_SECONDS)
        seconds, cores = time.monotonic() - started, meter.cores()
        for reader in readers:
            reader.cancel()
    measured = exact = 0
    for body, stream, size in zip(bodies, received, warm_up_bytes, strict=True):
        tokens = _parse_tokens(stream, route)
        measured += len(tokens) - len(_parse_tokens(stream[:size], route))
        exact += bool(text.tokens_in("".join(tokens), body["messages"][0]["content"]))
    return Streams(measured / seconds, exact, cores)


def _parse_tokens(stream: bytearray, route: Endpoint) -> list[str]:
    """Return a stream's tokens. The simulator sends one to a chunk, and every system keeps that."""
    chunks = (orjson.loads(line[5:]) for line in stream.split(b"\n")[:-1] if line[:5] == b"data:")
    if isinstance(adapter := ADAPTERS[route], EventStreamAdapter):
        return list(filter(None, map(adapter.event_text, chunks)))
    deltas = (choice["delta"] for chunk in chunks for choice in chunk["choices"])
    return [delta["content"] for delta in deltas if delta.get("content")]
