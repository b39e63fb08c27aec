"""An engine that does little but prefill, so that every answer on it crawls."""

import asyncio
import math
import time
from dataclasses import dataclass
from statistics import harmonic_mean, median

from bench.client import session
from bench.figures import SECONDS, SHARE, SPEED, Figure
from bench.race import chatting, contenders
from bench.race.chatting import Chat
from bench.race.contenders import STOKER, Contender, heat
from bench.race.course import Engine
from bench.race.work import Ask
from bench.simulator.scheduler import Shape
from bench.stack import Stack

# Left to itself it reads 660 tokens a second and writes 2, with a tenth of its KV cache in use.
SHAPE = Shape(
    kv_tokens=280_000, step_tokens=2_048, step_seconds=0.03, seconds_per_prompt_token=0.001_5
)
LONG = Ask(prompt=4_000, answer=12)
CHAT = Ask(prompt=80, answer=300)
RUN_UP, HEAT = 60, 240  # seconds


@dataclass(frozen=True, slots=True)
class _Result:
    prefill: float  # prompt tokens of the backlog, a second
    chats: list[Chat]


async def long_prompts(stack: Stack) -> list[Figure]:
    """The four heats have an engine each, and are slow enough to share the machine."""
    alone, *others = await asyncio.gather(
        _run(stack, STOKER, None),
        _run(stack, STOKER, "interactive"),
        _run(stack, STOKER, "bulk"),
        _run(stack, contenders.stoker(max_running=2), "bulk"),
    )
    figures = [Figure("Simulated, long prompts: prefill with no chat", alone.prefill, SPEED)]
    targets = {
        "beside a chat": (10, 0.35),
        "all at one priority": (-math.inf, -math.inf),
        "the same with `--max-running 2`": (-math.inf, -math.inf),
    }
    for (how, (speed, share)), result in zip(targets.items(), others, strict=True):
        name, chats = f"Simulated, long prompts, {how}", result.chats
        figures += (
            Figure(
                f"{name}: a chat's speed", harmonic_mean([c.speed for c in chats]), SPEED, speed
            ),
            Figure(f"{name}: its first token, median", median(c.waited for c in chats), SECONDS),
            Figure(f"{name}: the backlog's share", result.prefill / alone.prefill, SHARE, share),
        )
    return figures


async def _run(stack: Stack, contender: Contender, priority: str | None) -> _Result:
    """One chat follows another."""
    engine = Engine(await stack.simulator(SHAPE))
    # Where a chat crawls, a whole one would outlast the heat.
    ask, chats = CHAT if priority == "interactive" else Ask(CHAT.prompt, 30), []
    async with heat(stack, engine, contender, [LONG] * 200) as (door, course), session() as http:
        start, began = await course.until(math.inf, RUN_UP), time.monotonic()
        http.headers["X-Stoker-Priority"] = priority or ""
        while priority and time.monotonic() < began + HEAT:
            chats.append(await chatting.chat(http, door.url, engine.model, ask))
        end = await course.until(math.inf, began + HEAT - time.monotonic())
        seconds = time.monotonic() - began
    first, *_, last = course.loads(start, end)
    read = last.prompt_tokens - first.prompt_tokens - len(chats) * ask.prompt
    return _Result(read / seconds, chats)
