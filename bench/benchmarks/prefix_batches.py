"""Shuffled files whose lines share prefixes: how much of the prefix cache each system gets."""

import asyncio
import random
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import aiohttp

from bench.client import for_each, request_json, retry_server_errors, run_batch, session
from bench.figures import PERCENT, SECONDS, TIMES, Figure
from bench.harness.prefix_workloads import (
    MooncakeRequest,
    Question,
    possible_hit_rate,
    questions_on_documents,
)
from bench.harness.run import start_run
from bench.harness.systems import FLOOD, RELEASED_STOKER, STOKER, System, vllm_router
from bench.harness.timeline import Engine, Timeline
from bench.simulator.scheduler import Shape
from bench.simulator.text import count_tokens
from bench.stack import Stack
from cli.engines.launch import CPU_MODEL
from shared import Json
from stoker.wire.endpoint import Endpoint

ENGINES = 8
# An engine caches 100 of the documents. It is slow enough that two cores can feed eight.
SHAPE = Shape(slots=64, kv_tokens=100_000, step_seconds=0.04, seconds_per_prompt_token=0.000_2)
MOONCAKE_SHAPE = Shape(
    slots=64, kv_tokens=100_000, step_seconds=0.04, seconds_per_prompt_token=3e-5
)
QUESTIONS_PER_DOCUMENT, DOCUMENT_TOKENS = 20, 1_000
# A system that would take most of an hour is stopped after this long, and judged by the part it
# did.
CUT_OFF_SECONDS = 40
# Enough to fill every engine twice.
REQUESTS_PER_ENGINE = 2 * SHAPE.slots

XQUAD_ARTICLES, XQUAD_QUESTIONS, XQUAD_MAX_CHARACTERS = 16, 5, 3_600
# 64 blocks of 128 tokens, which hold about half of the articles.
SMALL_CACHE = "--num-gpu-blocks-override=64"

BY_HAND = "sorted and placed by hand"

# Sends the requests that `body` builds, and calls the last argument as each is answered.
Send = Callable[
    [aiohttp.ClientSession, str, Callable[[Question], Json], Callable[[], None]], Awaitable[None]
]


@dataclass(frozen=True, slots=True)
class _Result:
    lines_per_second: float
    hit_rate: float
    first_result_seconds: float


class _Comparison:
    """Runs one file through each system in turn, on the same engines."""

    def __init__(self, stack: Stack, engines: Sequence[Engine], file: Sequence[Question]) -> None:
        self._stack, self._engines, self._file = stack, engines, file

    async def by_hand(self) -> _Result:
        """Give each engine its own documents, in sorted order."""

        async def send(
            http: aiohttp.ClientSession,
            _: str,
            body: Callable[[Question], Json],
            on_answer: Callable[[], None],
        ) -> None:
            async with asyncio.TaskGroup() as tasks:
                for number, engine in enumerate(self._engines):
                    own = sorted(q for q in self._file if q.document % len(self._engines) == number)
                    ask = partial(_ask, http, engine.url, body, on_answer)
                    tasks.create_task(for_each(own, ask, REQUESTS_PER_ENGINE))

        return await self._measure(FLOOD, send, None)

    async def through_router(self, max_seconds: float) -> _Result:
        async def send(
            http: aiohttp.ClientSession,
            url: str,
            body: Callable[[Question], Json],
            on_answer: Callable[[], None],
        ) -> None:
            def as_completion(question: Question) -> Json:
                """The router reads a completion's prompt, but not a chat's messages."""
                fields = body(question)
                fields["prompt"] = fields.pop("messages")[0]["content"]
                return fields

            ask = partial(_ask, http, url, as_completion, on_answer)
            await for_each(self._file, ask, REQUESTS_PER_ENGINE * len(self._engines))

        return await self._measure(vllm_router("cache_aware"), send, max_seconds)

    async def as_batch(self, system: System, max_seconds: float | None = None) -> _Result:
        async def send(
            http: aiohttp.ClientSession,
            url: str,
            body: Callable[[Question], Json],
            on_answer: Callable[[], None],
        ) -> None:
            async for _ in run_batch(http, url, map(body, self._file)):
                on_answer()

        return await self._measure(system, send, max_seconds)

    async def _measure(self, system: System, send: Send, max_seconds: float | None) -> _Result:
        """Time the file from the start of its upload to its last answer, or to `max_seconds`."""
        # The salt keeps a run from finding an earlier run's prompts in the cache.
        model, salt = self._engines[0].model, secrets.token_hex(4)
        answered_at: list[float] = []
        async with start_run(self._stack, self._engines, system) as run, session() as http:
            started = time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(max_seconds):
                    await send(
                        http,
                        run.deployment.url,
                        lambda question: question.body(model, cache_salt=salt),
                        lambda: answered_at.append(time.monotonic()),
                    )
            ended = time.monotonic()
            await run.timeline.until_up_to_date()
        is_whole = len(answered_at) == len(self._file)
        speed = len(self._file) / (ended - started) if is_whole else self._speed_of(run.timeline)
        return _Result(speed, run.timeline.hit_rate(), answered_at[0] - started)

    def _speed_of(self, timeline: Timeline) -> float:
        """Estimate the lines a second of a run that was cut short, from the prompt tokens read.

        Counting answers would be unfair, since many lines are still under way when the run ends.
        """
        busy = [index for index, sample in enumerate(timeline.samples) if sample.running]
        first, last = busy[0], busy[-1]
        tokens = timeline.samples[last].prompt_tokens - timeline.samples[first].prompt_tokens
        mean_tokens = fmean(count_tokens("".join(each.parts)) for each in self._file)
        return tokens / mean_tokens / (timeline.times[last] - timeline.times[first])


async def documents(stack: Stack, lines: int) -> list[Figure]:
    """Many questions on each document, far apart in the file."""
    file = questions_on_documents(lines, QUESTIONS_PER_DOCUMENT, DOCUMENT_TOKENS)
    comparison = _Comparison(stack, await _simulators(stack, SHAPE), file)
    results = {
        STOKER.name: (ours := await comparison.as_batch(STOKER)),
        BY_HAND: (by_hand := await comparison.by_hand()),
        "vllm-router": (router := await comparison.through_router(CUT_OFF_SECONDS)),
        RELEASED_STOKER.name: await comparison.as_batch(RELEASED_STOKER, CUT_OFF_SECONDS),
    }
    name, speed = f"Simulated, {lines:,} questions on documents", ours.lines_per_second
    return [
        *_figures(name, results),
        Figure(f"{name}: relative to {BY_HAND}", speed / by_hand.lines_per_second, PERCENT, 0.9),
        Figure(f"{name}: relative to vllm-router", speed / router.lines_per_second, TIMES, 3),
    ]


async def mooncake(stack: Stack, trace: Sequence[MooncakeRequest]) -> list[Figure]:
    """A production trace as one shuffled batch."""
    file = [request.question() for request in trace]
    random.Random(0).shuffle(file)
    comparison = _Comparison(stack, await _simulators(stack, MOONCAKE_SHAPE), file)
    results = {
        STOKER.name: (ours := await comparison.as_batch(STOKER)),
        "vllm-router": await comparison.through_router(CUT_OFF_SECONDS),
        RELEASED_STOKER.name: await comparison.as_batch(RELEASED_STOKER, CUT_OFF_SECONDS),
    }
    name, possible = "Simulated, Mooncake as a shuffled batch", possible_hit_rate(trace)
    return [
        *_figures(name, results),
        Figure(f"{name}: hit rate that the trace allows", possible, PERCENT),
        Figure(f"{name}: Stoker's share of those hits", ours.hit_rate / possible, PERCENT, 0.9),
    ]


async def xquad(stack: Stack, articles: Sequence[Sequence[Question]]) -> list[Figure]:
    """Real questions on real vLLM, whose cache holds only some of the articles."""
    short = [each for each in articles if each and len(each[0].parts[0]) <= XQUAD_MAX_CHARACTERS]
    file = [question for each in short[:XQUAD_ARTICLES] for question in each[:XQUAD_QUESTIONS]]
    random.Random(0).shuffle(file)
    _, url = await stack.vllm(CPU_MODEL, SMALL_CACHE)
    engines = [Engine(url, CPU_MODEL, sample_seconds=2)]
    await _Comparison(stack, engines, file[:2]).by_hand()  # Warms the engine up.
    comparison = _Comparison(stack, engines, file)
    results = {
        BY_HAND: (by_hand := await comparison.by_hand()),
        STOKER.name: (ours := await comparison.as_batch(STOKER)),
        RELEASED_STOKER.name: await comparison.as_batch(RELEASED_STOKER),
    }
    name = f"Real vLLM, {len(file)} shuffled questions from XQuAD"
    relative = ours.lines_per_second / by_hand.lines_per_second
    return [
        *_figures(name, results),
        Figure(f"{name}: relative to {BY_HAND}", relative, PERCENT, 0.9),
    ]


async def _simulators(stack: Stack, shape: Shape) -> list[Engine]:
    return [Engine(await stack.simulator(shape), sample_seconds=1) for _ in range(ENGINES)]


async def _ask(
    http: aiohttp.ClientSession,
    url: str,
    body: Callable[[Question], Json],
    on_answer: Callable[[], None],
    question: Question,
) -> None:
    fields = body(question)
    endpoint = Endpoint.infer(fields) or Endpoint.CHAT
    await retry_server_errors(partial(request_json, http, url + endpoint, fields))
    on_answer()


def _figures(name: str, results: dict[str, _Result]) -> list[Figure]:
    return [
        figure
        for system, result in results.items()
        for figure in (
            Figure(f"{name}: lines a second", result.lines_per_second, "{:,.2f}", system=system),
            Figure(f"{name}: hit rate", result.hit_rate, PERCENT, system=system),
            Figure(f"{name}: first result", result.first_result_seconds, SECONDS, system=system),
        )
    ]
