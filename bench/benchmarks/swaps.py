"""Three models on one simulated GPU: the time for a mixed backlog, and a chat's wait for a swap."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from itertools import groupby
from operator import itemgetter

import aiohttp

from bench.client import finish_batch, for_each, request_json, session, start_batch
from bench.figures import PERCENT, SECONDS, TIMES, Figure
from bench.harness import workloads
from bench.harness.chat import run_chat
from bench.harness.workloads import RequestSize
from bench.simulator.machine import SimulatedMachine, SimulatedModel
from bench.simulator.scheduler import Shape
from bench.stack import Stack, until_workers_ready
from cli.children import free_port
from shared import Json
from stoker.wire.endpoint import Endpoint

SHAPE = Shape(slots=64)
# With swaps of 5 s, the first model's backlog outlasts a turn.
LINES = {"large": 3_500, "medium": 1_200, "small": 400}
# Bulk jobs that take about a minute, so that a chat cannot wait for them.
LONG_JOB = RequestSize(80, 5_000)
CHAT = RequestSize(80, 5)


async def backlog_and_chats(stack: Stack) -> list[Figure]:
    """Run all cases at once. Each has a simulated machine of its own, and mostly waits."""
    results = await asyncio.gather(
        *(_backlog(stack, seconds) for seconds in (5, 60)),
        *(_chats(stack, seconds, can_sleep=False) for seconds in (5, 60)),
        _chats(stack, 5, can_sleep=True),
    )
    return [figure for figures in results for figure in figures]


async def _backlog(stack: Stack, swap_seconds: float) -> list[Figure]:
    models = [model for model, count in LINES.items() for _ in range(count)]
    random.Random(0).shuffle(models)
    sizes = workloads.typical(len(models))
    bodies = [size.body(model) for size, model in zip(sizes, models, strict=True)]
    by_model = sorted(bodies, key=lambda body: list(LINES).index(body["model"]))

    async def through_stoker() -> tuple[float, int]:
        async with _stoker(stack, swap_seconds, can_sleep=False) as api, session() as http:
            began = time.monotonic()
            await finish_batch(http, api, bodies)
            seconds = time.monotonic() - began
            return seconds, (await _worker(http, api))["swaps"]

    in_arrival_order = _RestartingClient(stack, swap_seconds)
    sorted_by_hand = _RestartingClient(stack, swap_seconds)
    async with asyncio.TaskGroup() as tasks:
        arrival_run = tasks.create_task(in_arrival_order.run(bodies))
        stoker_run = tasks.create_task(through_stoker())
        await sorted_by_hand.run(by_model)
        arrival_run.cancel()
    (seconds, swaps), baseline = stoker_run.result(), sorted_by_hand.seconds
    projected = in_arrival_order.seconds * len(bodies) / in_arrival_order.answered
    name = f"Simulated, a mixed backlog for three models, swaps of {swap_seconds} s"
    return [
        Figure(f"{name}: time", baseline, SECONDS, system="one model after another"),
        Figure(f"{name}: time", seconds, SECONDS, system="Stoker"),
        Figure(f"{name}: swaps", swaps, system="Stoker"),
        Figure(
            f"{name}: time relative to one after another", seconds / baseline, PERCENT, maximum=1.1
        ),
        Figure(f"{name}: lines answered in order of arrival", in_arrival_order.answered),
        Figure(f"{name}: order of arrival, projected, relative", projected / baseline, TIMES),
    ]


async def _chats(stack: Stack, swap_seconds: float, *, can_sleep: bool) -> list[Figure]:
    """Send two chats for another model, each while bulk jobs fill the engine."""
    bulk_model, chat_model, _ = LINES
    waits = []
    async with _stoker(stack, swap_seconds, can_sleep=can_sleep) as api, session() as http:
        await start_batch(http, api, workloads.request_bodies([LONG_JOB] * 2_000, bulk_model))
        for _ in range(2):
            while (await _worker(http, api))["running"] < SHAPE.slots:  # noqa: ASYNC110
                await asyncio.sleep(1)
            waits.append((await run_chat(http, api, chat_model, CHAT)).ttft)
    kind = "sleep" if can_sleep else "restart"
    name = (
        f"Simulated, swaps of {swap_seconds} s by {kind}: a chat's first token, the slower of two"
    )
    return [Figure(name, max(waits), SECONDS, maximum=swap_seconds + 5)]


async def _worker(http: aiohttp.ClientSession, api: str) -> Json:
    worker: Json = (await request_json(http, f"{api}/v1/status"))["workers"][0]
    return worker


def _machine(stack: Stack, swap_seconds: float) -> SimulatedMachine:
    model = SimulatedModel(
        load_seconds=swap_seconds, wake_seconds=swap_seconds, weight_gibibytes=0.1
    )
    models = dict.fromkeys(LINES, model)
    return SimulatedMachine(folder=stack.folder / "machine", models=models, shape=SHAPE).install()


@asynccontextmanager
async def _stoker(stack: Stack, swap_seconds: float, *, can_sleep: bool) -> AsyncIterator[str]:
    """Yield the URL of an API whose one worker has loaded the first model."""
    async with stack.inner() as inner:
        await inner.redis()
        _, api = await inner.api()
        await inner.worker_with_models(
            _machine(inner, swap_seconds), [*LINES], no_sleep=not can_sleep
        )
        await until_workers_ready(api, 1)
        yield api


class _RestartingClient:
    """Sends requests in their order, and restarts the engine whenever the model changes.

    Neighbouring requests for one model run together. As for Stoker, the first load is not timed.
    """

    def __init__(self, stack: Stack, swap_seconds: float) -> None:
        self._stack, self._swap_seconds = stack, swap_seconds
        self.answered, self.seconds = 0, 0.0  # up to the last answer

    async def run(self, bodies: Iterable[Json]) -> None:
        began = None
        for model, group in groupby(bodies, itemgetter("model")):
            async with self._stack.inner() as inner:
                machine, port = _machine(inner, self._swap_seconds), free_port()
                command = [str(machine.folder / "vllm"), "serve", model, f"--port={port}"]
                _, url = await inner.server("engine", command, port, **machine.variables)
                began = began or time.monotonic()
                await self._flood(url, neighbours := list(group))
                self.answered += len(neighbours)
                self.seconds = time.monotonic() - began

    async def _flood(self, url: str, bodies: Sequence[Json]) -> None:
        async with session() as http:
            await for_each(
                bodies, lambda body: request_json(http, url + Endpoint.CHAT, body), 2 * SHAPE.slots
            )
