"""What a relay adds to a first token when nothing else is going on, and where Stoker's goes."""

import asyncio
import math
import time
from statistics import median

import aiohttp

from bench.client import call, session
from bench.figures import MILLISECONDS, Figure
from bench.race.chatting import Chat, chat
from bench.race.contenders import LITELLM, ROUTER, STOKER, heat
from bench.race.course import Engine
from bench.race.work import Ask
from bench.simulator.scheduler import Shape
from bench.stack import Stack
from shared.store import Store

CHATS = 200
PAUSE = 0.03
NAME = "Simulated, idle"


async def first_token(stack: Stack) -> list[Figure]:
    """Direct chats alternate with those through the contender, so that drift cancels."""
    engine = Engine(await stack.simulator(Shape()))
    figures: list[Figure] = []
    for contender in (LITELLM, ROUTER, STOKER):
        async with heat(stack, engine, contender) as (door, _), session() as http:
            chats: dict[str, list[Chat]] = {door.url: [], engine.url: []}
            for url in [*chats] * CHATS:
                await asyncio.sleep(PAUSE)
                chats[url].append(await chat(http, url, engine.model, Ask(9, 2)))
            relayed, direct = (median(each.waited for each in some) for some in chats.values())
            name, added = f"{NAME}: added to a first token", (relayed - direct) * 1000
            most = 5 if contender is STOKER else math.inf
            figures.append(Figure(name, added, MILLISECONDS, most=most, contender=contender.name))
            if contender is STOKER:
                figures += await _stages(http, door.url, chats[door.url], direct)
    return [*figures, await _round_trip(stack)]


async def _stages(
    http: aiohttp.ClientSession, api: str, chats: list[Chat], direct: float
) -> list[Figure]:
    seconds = []
    for each in chats:
        job = await call(http, f"{api}/v1/jobs/{each.job_id}")
        queued, claimed = job["created_at"] - each.sent_at, job["started_at"] - each.sent_at
        seconds.append((queued, claimed - queued, each.waited - claimed - direct))
    stages = "until the job is queued", "until it is claimed", "the rest, beyond a direct call"
    return [
        Figure(f"{NAME}, Stoker: {stage}", median(values) * 1000, MILLISECONDS)
        for stage, values in zip(stages, zip(*seconds, strict=True), strict=True)
    ]


async def _round_trip(stack: Stack) -> Figure:
    """What it takes this machine to wake two processes. Stoker's way has ten more wakings."""
    await stack.redis()
    seconds = []
    async with Store(stack.redis_url) as store:
        for _ in range(CHATS):
            await asyncio.sleep(PAUSE)
            began = time.perf_counter()
            await store.connection.ping()
            seconds.append(time.perf_counter() - began)
    return Figure(f"{NAME}: a PING to Redis", median(seconds) * 1000, "{:.2f} ms")
