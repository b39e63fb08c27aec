"""Work on which locality has nothing to gain: one prefix on every prompt, or no shared prefix."""

import asyncio
import secrets
from collections.abc import Sequence

from bench.client import session
from bench.figures import MILLISECONDS, PERCENT, RELATIVE_THROUGHPUT, TIMES, Figure, percentile
from bench.harness import workloads
from bench.harness.chat import open_stream
from bench.harness.prefix_workloads import unique_text
from bench.harness.run import start_run
from bench.harness.systems import FLOOD, RELEASED_STOKER, STOKER, System
from bench.harness.timeline import Engine, Timeline
from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL
from bench.stack import Stack
from shared import Json
from stoker.wire.endpoint import Endpoint

ENGINES = 4
SHAPE = Shape(slots=64, step_seconds=0.02)
PREFIX_TOKENS, REQUESTS = 1_000, 3_000
WARM_UP_SECONDS, MEASURED_SECONDS = 8, 15
CHATS, CHAT_GAP_SECONDS, CHAT_TOKENS = 300, 0.04, 30


async def no_locality(stack: Stack, is_prefix_common: bool) -> list[Figure]:
    engines = [Engine(await stack.simulator(SHAPE)) for _ in range(ENGINES)]

    def bodies(count: int) -> list[Json]:
        """New prompts on each call, so that no run finds an earlier run's in the cache."""
        run, requests = secrets.token_hex(4), []
        for number, size in enumerate(workloads.typical(count)):
            text = unique_text(run if is_prefix_common else f"{run} {number}", PREFIX_TOKENS)
            requests.append(body := size.body(MODEL))
            body["messages"].insert(0, {"role": "system", "content": text})
        return requests

    flood = await _throughputs(stack, engines, FLOOD, bodies(REQUESTS))
    ours = await _throughputs(stack, engines, STOKER, bodies(REQUESTS))
    released_ttft = await _ttft_p95(stack, engines, RELEASED_STOKER, bodies(CHATS))
    ttft = await _ttft_p95(stack, engines, STOKER, bodies(CHATS))
    name = f"Simulated, {'one prefix on every prompt' if is_prefix_common else 'no shared prefix'}"
    emptiest = min(own / flooded for own, flooded in zip(ours, flood, strict=True))
    return [
        Figure(f"{name}: {RELATIVE_THROUGHPUT}, on the slowest engine", emptiest, PERCENT, 0.98),
        Figure(f"{name}: first token with no backlog, p95", ttft * 1_000, MILLISECONDS),
        Figure(
            f"{name}: the same, relative to the release", ttft / released_ttft, TIMES, maximum=1
        ),
    ]


async def _throughputs(
    stack: Stack, engines: Sequence[Engine], system: System, bodies: Sequence[Json]
) -> list[float]:
    async def measure(timeline: Timeline) -> float:
        await timeline.wait_for(1)
        start = await timeline.wait_for(seconds=WARM_UP_SECONDS)
        return timeline.throughput(start, await timeline.wait_for(seconds=MEASURED_SECONDS))

    async with start_run(stack, engines, system, bodies=bodies) as run:
        return await asyncio.gather(*map(measure, run.per_engine))


async def _ttft_p95(
    stack: Stack, engines: Sequence[Engine], system: System, bodies: Sequence[Json]
) -> float:
    async with start_run(stack, engines, system) as run, session() as http:

        async def chat(number: int, body: Json) -> float:
            await asyncio.sleep(number * CHAT_GAP_SECONDS)
            url = run.deployment.url + Endpoint.CHAT
            streamed = {"stream": True, "max_tokens": CHAT_TOKENS}
            async with open_stream(http, url, body | streamed) as (response, ttft):
                await response.read()
            return ttft

        return percentile(await asyncio.gather(*map(chat, range(len(bodies)), bodies)), 0.95)
