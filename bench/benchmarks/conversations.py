"""Conversations on several engines: whether each turn reaches the engine that has its history."""

import asyncio
import random
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import aiohttp

from bench.client import session
from bench.figures import MILLISECONDS, PERCENT, TIMES, Figure, percentile
from bench.harness import workloads
from bench.harness.chat import open_stream
from bench.harness.prefix_workloads import MooncakeRequest, unique_text
from bench.harness.run import start_run
from bench.harness.systems import FLOOD, RELEASED_STOKER, STOKER, Deployment, System, vllm_router
from bench.harness.timeline import Engine
from bench.harness.workloads import RequestSize
from bench.simulator.scheduler import Shape
from bench.stack import Stack
from cli.engines.launch import CPU_MODEL
from shared import Json
from stoker.wire.endpoint import Endpoint

ENGINES = 4
# Each user begins a new conversation when the last one ends, and pauses before each turn.
USERS, TURNS, MAX_PAUSE_SECONDS = 64, 12, 1.0
OPENING_TOKENS, QUESTION_TOKENS, ANSWER_TOKENS = 3_000, 60, 40
WARM_UP_SECONDS, MEASURED_SECONDS = 10, 25
# All conversations together fill about two thirds of the fleet's caches.
SHAPE = Shape(slots=64, kv_tokens=100_000, step_seconds=0.02, seconds_per_prompt_token=0.000_1)
MOONCAKE_SHAPE = Shape(
    slots=64, kv_tokens=400_000, step_seconds=0.02, seconds_per_prompt_token=3e-5
)
MOONCAKE_REQUESTS, MOONCAKE_SECONDS = 2_000, 40
BACKLOG = workloads.typical(3_000)
# A router's client keeps the backlog to the slots that the conversations leave free.
BACKLOG_CONCURRENCY = ENGINES * SHAPE.slots - USERS

PINNED = System("pinned by hand", FLOOD.start)
# The last two policies need a session header from the client. No other system gets one.
ROUTERS = [
    vllm_router(policy, BACKLOG_CONCURRENCY)
    for policy in ("cache_aware", "consistent_hash", "sticky_least_loaded")
]


@dataclass
class _Users:
    """Sends streamed chats, and records those that end while `is_measuring`."""

    http: aiohttp.ClientSession
    urls: Sequence[str]  # A conversation always uses the same URL,
    api_keys: Sequence[str]  # and the same key.
    model: str
    has_session_header: bool
    salt: str = field(default_factory=lambda: secrets.token_hex(4))
    is_measuring: bool = False
    ttfts: list[float] = field(default_factory=list)

    async def chat(self, conversation: int, messages: list[Json], answer_tokens: int) -> None:
        body = {"model": self.model, "messages": messages, "max_tokens": answer_tokens}
        body |= {"stream": True, "ignore_eos": True, "cache_salt": self.salt}
        url = self.urls[conversation % len(self.urls)] + Endpoint.CHAT
        session_id = f"{conversation}-{self.salt}"
        headers = {"X-Session-ID": session_id} if self.has_session_header else {}
        if self.api_keys:
            headers["Authorization"] = f"Bearer {self.api_keys[conversation % len(self.api_keys)]}"
        async with open_stream(self.http, url, body, headers) as (response, ttft):
            if not (await response.read()).rstrip().endswith(b"[DONE]"):
                raise RuntimeError(f"A chat at {url} was cut off.")
        if self.is_measuring:
            self.ttfts.append(ttft)


@dataclass(frozen=True, slots=True)
class _Result:
    turns_per_second: float
    ttft_p95: float
    cached_tokens_per_turn: float
    hit_rate: float
    tokens_per_second: float  # generated, for the backlog too


# Sends the users' chats, and calls its second argument when the warm-up is over.
Traffic = Callable[[_Users, Callable[[], None]], Awaitable[None]]


async def without_backlog(stack: Stack) -> list[Figure]:
    name = "Simulated, conversations"
    results = await _compare(stack, SHAPE, _converse, [STOKER, PINNED, RELEASED_STOKER, *ROUTERS])
    router = max((results[each.name] for each in ROUTERS), key=lambda each: each.turns_per_second)
    ours, pinned = results[STOKER.name], results[PINNED.name]
    turns = ours.turns_per_second
    return [
        *_figures(name, results),
        Figure(f"{name}: turns relative to pinned", turns / pinned.turns_per_second, PERCENT, 0.9),
        Figure(
            f"{name}: turns relative to the best router",
            turns / router.turns_per_second,
            PERCENT,
            1,
        ),
        _ttft_against_routers(name, results),
    ]


async def two_keys(stack: Stack) -> list[Figure]:
    """The work of `without_backlog`, without API keys and then split between two keys."""

    async def start(run_stack: Stack, engines: Sequence[Engine]) -> Deployment:
        deployment = await STOKER.start(run_stack, engines)
        return replace(deployment, api_keys=[await run_stack.key(name) for name in ("a", "b")])

    name = "Simulated, conversations"
    results = await _compare(
        stack, SHAPE, _converse, [STOKER, System("Stoker with two keys", start)]
    )
    one, two = (result.turns_per_second for result in results.values())
    relative = Figure(f"{name}: turns with two keys relative to none", two / one, PERCENT, 0.95)
    return [*_figures(name, results), relative]


async def beside_backlog(stack: Stack) -> list[Figure]:
    """Add a backlog. Its prompts share nothing, so all cached tokens are the conversations'."""
    results = await _compare(stack, SHAPE, _converse, [STOKER, *ROUTERS], BACKLOG)
    return _against_router("Simulated, conversations beside a backlog", results)


async def mooncake(stack: Stack, trace: Sequence[MooncakeRequest]) -> list[Figure]:
    """Replay the start of a production trace, sped up."""
    traffic = partial(_replay, trace[:MOONCAKE_REQUESTS])
    results = await _compare(stack, MOONCAKE_SHAPE, traffic, [STOKER, RELEASED_STOKER, *ROUTERS])
    return _against_router("Simulated, Mooncake as chats", results)


async def real_vllm(stack: Stack) -> list[Figure]:
    """Two real servers. They share the CPUs, so only their hits are compared."""
    engines = []
    for _ in range(2):
        _, url = await (await stack.enter_async_context(stack.inner())).vllm(CPU_MODEL)
        engines.append(Engine(url, CPU_MODEL, sample_seconds=2))
    results = {
        system.name: await _measure(stack, engines, system, _short_conversations)
        for system in (PINNED, STOKER)
    }
    name, (pinned, ours) = "Real vLLM, conversations on two servers", results.values()
    return [
        Figure(f"{name}: hit rate", pinned.hit_rate, PERCENT, system=PINNED.name),
        Figure(f"{name}: hit rate", ours.hit_rate, PERCENT, system=STOKER.name),
        Figure(f"{name}: hits relative to pinned", ours.hit_rate / pinned.hit_rate, PERCENT, 0.9),
    ]


async def _compare(
    stack: Stack,
    shape: Shape,
    traffic: Traffic,
    systems: Sequence[System],
    backlog: Sequence[RequestSize] = (),
) -> dict[str, _Result]:
    engines = [Engine(await stack.simulator(shape), sample_seconds=0.5) for _ in range(ENGINES)]
    return {each.name: await _measure(stack, engines, each, traffic, backlog) for each in systems}


async def _measure(
    stack: Stack,
    engines: Sequence[Engine],
    system: System,
    traffic: Traffic,
    backlog: Sequence[RequestSize] = (),
) -> _Result:
    async with start_run(stack, engines, system, backlog) as run, session() as http:
        urls = [each.url for each in engines] if system is PINNED else [run.deployment.url]
        keys = run.deployment.api_keys
        users = _Users(http, urls, keys, engines[0].model, has_session_header=system in ROUTERS[1:])
        samples = run.timeline.samples
        first, started = 0, 0.0

        def begin_measuring() -> None:
            nonlocal first, started
            users.is_measuring, first, started = True, len(samples) - 1, time.monotonic()

        await traffic(users, begin_measuring)
        seconds = time.monotonic() - started
        await run.timeline.next_sample()
    turns, cached = len(users.ttfts), samples[-1].cached_tokens - samples[first].cached_tokens
    # A system that answered no chat is charged the whole measured time.
    ttft = percentile(users.ttfts or [seconds], 0.95)
    generated = samples[-1].generation_tokens - samples[first].generation_tokens
    hit_rate = run.timeline.hit_rate(first)
    return _Result(turns / seconds, ttft, cached / max(1, turns), hit_rate, generated / seconds)


async def _converse(users: _Users, begin_measuring: Callable[[], None]) -> None:
    async def user(number: int) -> None:
        rng = random.Random(number)
        # The first conversations are shorter, so that not all users begin anew at once.
        conversation, turns = number, rng.randint(1, TURNS)
        while True:
            opening = unique_text(f"Conversation {conversation}", OPENING_TOKENS)
            messages = [{"role": "user", "content": opening}]
            for _ in range(turns):
                await asyncio.sleep(rng.uniform(0, MAX_PAUSE_SECONDS))
                await users.chat(conversation, messages, ANSWER_TOKENS)
                messages += (
                    {"role": "assistant", "content": unique_text("Answer", ANSWER_TOKENS)},
                    {"role": "user", "content": unique_text("Question", QUESTION_TOKENS)},
                )
            conversation, turns = conversation + USERS, TURNS

    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(user(number)) for number in range(USERS)]
        await asyncio.sleep(WARM_UP_SECONDS)
        begin_measuring()
        await asyncio.sleep(MEASURED_SECONDS)
        for task in running:
            task.cancel()


async def _short_conversations(users: _Users, begin_measuring: Callable[[], None]) -> None:
    async def conversation(number: int) -> None:
        messages = [{"role": "user", "content": f"Story {number}:" + " the" * 400}]
        for _ in range(4):
            await users.chat(number, messages, 4)
            messages += (
                {"role": "assistant", "content": "Yes."},
                {"role": "user", "content": "Go on."},
            )

    begin_measuring()
    await asyncio.gather(*map(conversation, range(6)))


async def _replay(
    trace: Sequence[MooncakeRequest], users: _Users, begin_measuring: Callable[[], None]
) -> None:
    begin_measuring()
    started, speed_up = time.monotonic(), max(1, trace[-1].seconds / MOONCAKE_SECONDS)
    async with asyncio.TaskGroup() as tasks:
        for request in trace:
            await asyncio.sleep(started + request.seconds / speed_up - time.monotonic())
            question = request.question()
            messages = question.body(users.model)["messages"]
            tasks.create_task(users.chat(question.document, messages, question.output_tokens))


def _against_router(name: str, results: dict[str, _Result]) -> list[Figure]:
    ours = results[STOKER.name]
    routers = [results[each.name] for each in ROUTERS]
    most_cached = max(each.cached_tokens_per_turn for each in routers)
    hits = ours.cached_tokens_per_turn / max(1, most_cached)
    return [
        *_figures(name, results),
        Figure(f"{name}: cached tokens a turn, relative to the best router", hits, TIMES, 1),
        _ttft_against_routers(name, results),
    ]


def _ttft_against_routers(name: str, results: dict[str, _Result]) -> Figure:
    ttft = results[STOKER.name].ttft_p95 / min(results[each.name].ttft_p95 for each in ROUTERS)
    return Figure(f"{name}: first token, p95, relative to the best router", ttft, TIMES, maximum=1)


def _figures(name: str, results: dict[str, _Result]) -> list[Figure]:
    return [
        figure
        for system, result in results.items()
        for figure in (
            Figure(f"{name}: turns a second", result.turns_per_second, "{:,.1f}", system=system),
            Figure(f"{name}: tokens a second", result.tokens_per_second, system=system),
            Figure(f"{name}: hit rate", result.hit_rate, PERCENT, system=system),
            Figure(f"{name}: cached tokens a turn", result.cached_tokens_per_turn, system=system),
            Figure(
                f"{name}: first token, p95", result.ttft_p95 * 1_000, MILLISECONDS, system=system
            ),
        )
    ]
