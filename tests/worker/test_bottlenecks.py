"""Puts a worker or its engine into each state, and checks the bottleneck that is reported."""

import asyncio
import signal
from dataclasses import replace

import pytest

from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL
from shared.models.fleet import Backlog
from tests.support import batch_client
from tests.support.clients import ENDLESS, chat, running, until, until_limited_by
from tests.support.fork_server import stoker
from worker.admission.controller import ThrottleReason
from worker.bottleneck_rules import Signals, diagnose
from worker.engine.metrics import EngineMetrics, parse_metrics
from worker.engine.stats import EngineStats

LONG_PROMPT = "word " * 3_000


async def test_an_engine_with_spare_capacity_is_reported_as_no_work_by_status(fleet):
    await fleet.submit(chat(max_tokens=ENDLESS))
    sentence = await until_limited_by(fleet, "no_work")
    assert sentence.endswith("send more jobs at once, or stop the worker to release the GPU.")
    assert sentence in (await stoker("status", "--url", fleet.url)).out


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
async def test_a_full_engine_is_diagnosed_by_the_resource_that_ran_out(
    stack, api, shape, prompt, tokens, bottleneck, flag
):
    await stack.worker(await stack.simulator(shape))
    lines = [chat(f"{n} {prompt}", max_tokens=tokens + n % 7) for n in range(1_000)]
    await batch_client.start(api, lines)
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
        """Pause the worker for most of the time, as a container's CPU limit does."""
        while True:
            worker.process.send_signal(signal.SIGSTOP)
            try:
                await asyncio.sleep(0.2)
            finally:
                worker.process.send_signal(signal.SIGCONT)
            await asyncio.sleep(0.02)

    await batch_client.start(fleet, batch_client.questions(20_000))
    async with running(throttle()):
        assert "a core of its own" in await until_limited_by(fleet, "cpu")


@pytest.mark.parametrize(
    ("settings", "bottleneck", "flag"),
    [({"max_running": 4}, "max_running", "--max-running"), ({}, "unknown", "--disable-log-stats")],
)
async def test_a_fixed_limit_is_named(stack, api, engine, settings, bottleneck, flag):
    engine.faults.no_load_metrics = not settings
    await stack.worker(engine.url, **settings)
    await batch_client.start(api, batch_client.questions(100, max_tokens=ENDLESS))
    assert await until_limited_by(api, bottleneck, flag)


async def test_a_full_redis_is_not_mistaken_for_no_work(stack, api, store, engine):
    await api.submit(chat())
    await store.connection.redis.config_set("maxmemory", 100_000)
    await stack.worker(engine.url)
    assert "maxmemory" in await until_limited_by(api, "redis_full")


async def test_lines_that_no_api_feeds_are_not_mistaken_for_no_work(stack, api, store, engine):
    await batch_client.start(api, batch_client.questions(3_000, max_tokens=1))

    async def is_fed():
        return await store.fleet.backlog([MODEL]) is Backlog.QUEUED

    await until(is_fed)
    await api.child.stop()
    worker = await stack.worker(engine.url, exit_when_idle=0.1)

    async def reports_api():
        return [each.bottleneck for each in await store.fleet.workers()] == ["api"]

    await until(reports_api)
    assert worker.running


def after(*phases, has_metrics=True, **changes):
    """The arguments for `diagnose` after an engine has gone through `phases`.

    A phase is (seconds, running, waiting, KV cache usage, input tokens/s, output tokens/s).
    """
    stats, metrics, now = EngineStats(), EngineMetrics(0, 0), 0
    for seconds, batch, waiting, kv_usage, input_rate, output_rate in phases:
        for _ in range(seconds):
            now += 1
            tokens = metrics.prompt_tokens + input_rate, metrics.generation_tokens + output_rate
            metrics = EngineMetrics(batch, waiting, kv_usage, *tokens)
            stats.update(metrics if has_metrics else None, batch + waiting, now)
    usual = Signals(metrics.running + metrics.waiting, None, Backlog.QUEUED, False, False)
    return replace(usual, **changes), stats, now


FULL = 60, 100, 4, 0.2, 2_000, 5_000
NOT_FULL = 60, 96, 0, 0.2, 2_000, 5_000
LONG_PREFILLS = 60, 7, 0, 0.1, 660, 2
EMBEDDING = 60, 0, 0, 0, 50_000, 0


@pytest.mark.parametrize(
    ("given", "bottleneck"),
    [
        (after(FULL, is_short_of_cpu=True), "slots"),
        (after(NOT_FULL, throttle_reason=ThrottleReason.CEILING), "slots"),
        (after(NOT_FULL, throttle_reason=ThrottleReason.PREFILL_THROTTLE), "prefill"),
        (after(NOT_FULL, is_quarantining=True), "quarantine"),
        (after(NOT_FULL, throttle_reason=ThrottleReason.REJECTED, in_flight=0), "engine_down"),
        (after(NOT_FULL), "unknown"),
        (after(FULL, (20, 100, 4, 0.2, 0, 0)), "unknown"),
        (after((9, 100, 4, 0.98, 2_000, 5_000), (9, 90, 4, 0.7, 2_000, 5_000)), "kv_cache"),
        (after((9, 2, 4, 0.7, 100, 100)), "kv_cache"),
        (after((9, 100, 4, 0.98, 2_000, 5_000), (1, *FULL[1:])), "slots"),
        (after(FULL, (1, 3, 5, 0.1, 0, 3)), "prefill"),
        (after(LONG_PREFILLS, (3, *FULL[1:])), "slots"),
        (after((5, 2, 6, 0.1, 0, 0)), "prefill"),
        (after((1, 7, 2, 0.1, 0, 2), (1, 7, 2, 0.1, 32_000, 2), (47, 7, 2, 0.1, 0, 2)), "prefill"),
        (after(LONG_PREFILLS, backlog=Backlog.NONE), "prefill"),
        (after((60, 1, 0, 0.1, 660, 33), backlog=Backlog.NONE), "no_work"),
        (after((2, 1, 0, 0, 0, 0), backlog=Backlog.NONE), "no_work"),
        (after(NOT_FULL, has_metrics=False, backlog=Backlog.NONE), "unknown"),
        (after((60, 0, 0, 0, 0, 0), backlog=Backlog.NONE), "no_work"),
        (after(EMBEDDING, in_flight=100, throttle_reason=ThrottleReason.LIMIT), "prefill"),
        (after(EMBEDDING, in_flight=1), "unknown"),
    ],
)
def test_ambiguous_signals_get_the_right_diagnosis(given, bottleneck):
    assert diagnose(*given).bottleneck == bottleneck


@pytest.mark.parametrize(
    ("labels", "advice"),
    [
        ('gpu_memory_utilization="None"', "set --kv-cache-dtype fp8, or add a worker."),
        ('gpu_memory_utilization="1.0",cache_dtype="fp8"', "add a worker."),
        (
            'gpu_memory_utilization="0.8",cache_dtype="fp8"',
            "raise vLLM's --gpu-memory-utilization from 0.8, or add a worker.",
        ),
        (
            'gpu_memory_utilization="0.8",num_gpu_blocks_override="64"',
            "raise vLLM's --num-gpu-blocks-override, or add a worker.",
        ),
    ],
)
def test_advice_for_a_full_cache_names_only_settings_that_can_still_help(labels, advice):
    gauges = {"num_requests_running": 9, "num_requests_waiting": 9, "kv_cache_usage_perc": 0.99}
    page = "".join(f"vllm:{name} {value}\n" for name, value in gauges.items())
    stats = EngineStats()
    stats.update(parse_metrics(f"{page}vllm:cache_config_info{{{labels}}} 1".encode()), 18, 0)
    sentence = diagnose(Signals(18, None, Backlog.QUEUED, False, False), stats, 0).sentence
    assert sentence.partition(": ")[2] == advice


@pytest.mark.parametrize(("in_flight", "advice"), [(0, "next message"), (1, "add a worker")])
def test_an_idle_worker_that_lingers_does_not_ask_for_another_worker(in_flight, advice):
    signals = Signals(
        in_flight, None, Backlog.NONE, False, False, waiting_models=["b"], is_lingering=True
    )
    stats = EngineStats()
    stats.update(EngineMetrics(0, 0), 0, 0)
    assert advice in diagnose(signals, stats, 0).sentence
