"""The OpenAI routes: a long list of prompts, a chat back end under load, and disconnects."""

import asyncio
import time
from statistics import median

import aiohttp

from bench.client import read_metrics, request_json, session
from bench.figures import MILLISECONDS, TIMES, Figure
from bench.harness.chat import open_stream
from bench.harness.run import run_end_to_end, start_run
from bench.harness.systems import FLOOD, STOKER
from bench.harness.timeline import Engine
from bench.simulator import text
from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL
from bench.stack import Stack
from shared import Json
from worker.admission.headroom import INTERACTIVE_MEMORY_SECONDS

PROMPTS, ANSWER_TOKENS = 2_000, 300
BACKGROUND_CHATS = 100
SAMPLES = 20
ENDLESS_TOKENS = 500_000
# About 50 tokens per second for each stream.
CHAT_SHAPE = Shape(step_seconds=0.016)
_CHAT = {"model": MODEL, "messages": [{"role": "user", "content": "Hello"}], "stream": True}


async def long_list(stack: Stack) -> list[Figure]:
    """Send one request with many prompts, then send it again with chats alongside.

    All answers have one length, so slots come free in waves: the worst case for a chat.
    """
    engines = [Engine(await stack.simulator(CHAT_SHAPE), sample_seconds=1) for _ in range(2)]
    prompts = [f"Prompt {number}" for number in range(PROMPTS)]
    options = {"model": MODEL, "max_tokens": ANSWER_TOKENS}
    bodies = [{**options, "prompt": prompt} for prompt in prompts]
    flood = await run_end_to_end(stack, engines, FLOOD, bodies)
    answers: list[Json] = []

    async with start_run(stack, engines, STOKER) as run, session() as http:
        api = run.deployment.url

        async def send_list() -> None:
            body = {**options, "prompt": prompts}
            answers.append(await request_json(http, f"{api}/v1/completions", body))

        stoker = await run.measure_end_to_end(send_list())
        idle = median(await _ttfts(http, f"{api}/v1/chat/completions", _CHAT))
        # The workers stop keeping headroom meanwhile.
        await asyncio.sleep(INTERACTIVE_MEMORY_SECONDS)
        async with asyncio.TaskGroup() as tasks:
            second_list = tasks.create_task(send_list())
            await asyncio.sleep(5)
            busy = await _ttfts(http, f"{api}/v1/chat/completions", _CHAT)
            if second_list.done():
                raise RuntimeError("The list ended before the chats did, so some chats ran alone.")
    pairs = zip(answers[0]["choices"], prompts, strict=True)
    correct = sum(choice["text"] == text.answer(prompt, ANSWER_TOKENS) for choice, prompt in pairs)
    name = f"Simulated, one request of {PROMPTS:,} prompts on 2 engines of 256 slots"
    ttft = f"{name}: chat time to first token relative to idle"
    return [
        *stoker.compared_with(flood, name, minimum=0.9),
        Figure.exactly(f"{name}: texts correct and in order", correct, PROMPTS),
        Figure(f"{ttft}, median", median(busy) / idle, TIMES, maximum=3),
        Figure(f"{ttft}, slowest", max(busy) / idle, TIMES, maximum=10),
    ]


async def chat_backend(stack: Stack) -> list[Figure]:
    """Time a new chat through examples/chat_backend.py while many other chats stream."""
    figures = []
    for tokens_per_second in (25, 50):
        async with stack.inner() as run_stack:
            slowdown = await _backend_slowdown(run_stack, tokens_per_second)
        name = (
            f"Simulated, the example back end with {BACKGROUND_CHATS} chats at {tokens_per_second} "
            "tokens/s: time to first token relative to idle, median"
        )
        figures.append(Figure(name, slowdown, TIMES, maximum=3))
    return figures


async def disconnect(stack: Stack) -> list[Figure]:
    """Time how long the engine keeps working for a client that has gone, streamed or not."""
    engine = await stack.simulator(CHAT_SHAPE)
    api, _ = await stack.fleet(engine)
    seconds = []
    async with session() as http, asyncio.TaskGroup() as tasks:
        for number in range(SAMPLES):
            body = {**_CHAT, "stream": bool(number % 2), "max_tokens": ENDLESS_TOKENS}
            request = tasks.create_task(request_json(http, f"{api}/v1/chat/completions", body))
            await _until_running(http, engine, 1)
            request.cancel()
            disconnected = time.perf_counter()
            await _until_running(http, engine, 0)
            seconds.append(time.perf_counter() - disconnected)
    name = "Simulated, from a disconnect until the engine is idle, slowest"
    return [Figure(name, max(seconds) * 1000, MILLISECONDS, maximum=1000)]


async def _backend_slowdown(stack: Stack, tokens_per_second: int) -> float:
    step = 1 / tokens_per_second - BACKGROUND_CHATS * Shape().seconds_per_sequence
    api, _ = await stack.fleet(await stack.simulator(Shape(step_seconds=step)))
    url, body = await stack.chat_backend(api) + "/chat", {"message": "Hello"}
    all_streaming = asyncio.Barrier(BACKGROUND_CHATS + 1)

    async def stream(http: aiohttp.ClientSession) -> None:
        async with open_stream(http, url, {**body, "max_tokens": ENDLESS_TOKENS}) as (response, _):
            await all_streaming.wait()
            async for _data in response.content.iter_any():
                pass

    async with session() as http, asyncio.TaskGroup() as tasks:
        idle = await _ttfts(http, url, body)
        streams = [tasks.create_task(stream(http)) for _ in range(BACKGROUND_CHATS)]
        await all_streaming.wait()
        busy = await _ttfts(http, url, body)
        for task in streams:
            task.cancel()
    return median(busy) / median(idle)


async def _ttfts(http: aiohttp.ClientSession, url: str, body: Json) -> list[float]:
    """Send chats one after another, and disconnect from each after its first token."""
    ttfts = []
    for _ in range(SAMPLES):
        async with open_stream(http, url, body) as (_, ttft):
            ttfts.append(ttft)
        await asyncio.sleep(0.3)
    return ttfts


async def _until_running(http: aiohttp.ClientSession, engine: str, count: int) -> None:
    while (await read_metrics(http, engine)).running != count:  # noqa: ASYNC110
        await asyncio.sleep(0.002)
