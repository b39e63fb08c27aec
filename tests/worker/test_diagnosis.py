"""What limits a worker, told of an engine that has been put into that state."""

import asyncio
import signal
from dataclasses import replace

import pytest

from bench.simulator.scheduler import Shape
from shared.store.fleet import Backlog
from tests import batching
from tests.driving import ENDLESS, STOKER, chat, run, running, until_limited_by
from worker.admission import Hold
from worker.diagnosis import Signs, diagnose
from worker.engine.load import Load

LONG_PROMPT = "word " * 3_000


async def test_an_engine_with_room_has_no_work_and_status_says_so(fleet):
    await fleet.submit(chat(max_tokens=ENDLESS))
    sentence = await until_limited_by(fleet, "no_work")
    assert "--exit-when-idle" in sentence
    assert sentence in (await run(STOKER, "status", "--url", fleet.url)).out


@pytest.mark.parametrize(
    ("shape", "prompt", "tokens", "bottleneck", "flag"),
    [
        (Shape(slots=16), "Hello", 300, "slots", "--max-num-seqs"),
        (Shape(kv_tokens=5_000), "word " * 50, 300, "kv_cache", "--gpu-memory-utilization"),
        (
            Shape(step_tokens=2_048, seconds_per_prompt_token=0.000_2),
            LONG_PROMPT,
            12,
            "prefill",
            "--max-num-batched-tokens",
        ),
    ],
    ids=["slots", "kv_cache", "prefill"],
)
async def test_a_full_engine_is_told_by_what_fills_it(
    stack, api, shape, prompt, tokens, bottleneck, flag
):
    await stack.worker(await stack.simulator(shape))
    await batching.start(api, [chat(prompt, max_tokens=tokens + n % 7) for n in range(1_000)])
    assert flag in await until_limited_by(api, bottleneck)


async def test_an_engine_that_loads_or_hangs_is_down(stack, api, engine):
    engine.faults.loading = True
    await stack.worker(engine.url, hang_timeout=1)
    await until_limited_by(api, "engine_down", "answers 503")
    engine.faults.loading, engine.faults.hung = False, True
    await api.submit(chat())
    await until_limited_by(api, "engine_down", "restart vLLM")
    engine.faults.hung = False
    assert await until_limited_by(api, "no_work")


async def test_a_worker_that_gets_too_little_of_a_core_is_short_of_cpu(fleet, worker):
    async def throttle():
        """As a container's CPU limit does."""
        while True:
            worker.process.send_signal(signal.SIGSTOP)
            try:
                await asyncio.sleep(0.2)
            finally:
                worker.process.send_signal(signal.SIGCONT)
            await asyncio.sleep(0.02)

    await batching.start(fleet, batching.questions(20_000))
    async with running(throttle()):
        assert "a core of its own" in await until_limited_by(fleet, "cpu")


@pytest.mark.parametrize(
    ("settings", "bottleneck", "flag"),
    [({"max_running": 4}, "max_running", "--max-running"), ({}, "unknown", "--disable-log-stats")],
)
async def test_a_fixed_limit_is_named(stack, api, engine, settings, bottleneck, flag):
    engine.faults.no_load_metrics = not settings
    await stack.worker(engine.url, **settings)
    await batching.start(api, batching.questions(100, max_tokens=ENDLESS))
    assert await until_limited_by(api, bottleneck, flag)


async def test_a_full_redis_is_not_taken_for_no_work(stack, api, store, engine):
    await api.submit(chat())
    await store.connection.redis.config_set("maxmemory", 100_000)
    await stack.worker(engine.url)
    assert "maxmemory" in await until_limited_by(api, "redis_full")


FULL = Signs(
    load=Load(running=100, waiting=4, kv_usage=0.2),
    read=2_000,
    written=5_000,
    fullest_cache=0.2,
    in_flight=104,
    hold=None,
    backlog=Backlog(queued=1_000),
    is_short_of_cpu=False,
    has_suspects=False,
)
ROOMY = replace(FULL, load=Load(running=96, waiting=0, kv_usage=0.2), in_flight=96)
COLLAPSE = replace(ROOMY, load=Load(7, 0, 0.1), read=660, written=2, in_flight=7)


@pytest.mark.parametrize(
    ("signs", "bottleneck"),
    [
        (replace(FULL, is_short_of_cpu=True), "slots"),
        (replace(ROOMY, hold=Hold.CEILING), "slots"),
        (replace(ROOMY, hold=Hold.PACE), "prefill"),
        (replace(ROOMY, has_suspects=True), "quarantine"),
        (replace(ROOMY, hold=Hold.TURNED_AWAY, in_flight=0), "engine_down"),
        (ROOMY, "unknown"),
        (replace(FULL, load=Load(90, 4, 0.7), fullest_cache=1), "kv_cache"),
        (replace(FULL, load=Load(2, 4, 0.7), fullest_cache=0.7), "kv_cache"),
        (replace(FULL, fullest_cache=1), "slots"),
        (replace(COLLAPSE, backlog=Backlog()), "prefill"),
        (replace(COLLAPSE, backlog=Backlog(), load=Load(1, 0), in_flight=1, written=33), "no_work"),
        (replace(ROOMY, load=Load(0, 0), written=0), "prefill"),
    ],
)
def test_signs_that_point_two_ways_are_weighed(signs, bottleneck):
    assert diagnose(signs).bottleneck == bottleneck
