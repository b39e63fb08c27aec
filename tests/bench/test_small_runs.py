"""Benchmarks shrunk to seconds, so that a change in Stoker cannot break them unnoticed.

Only exact targets, such as a count of correct answers, are checked. Benchmarks that measure for a
fixed time are left out: on a busy machine, a short period may see no work.
"""

from functools import partial

import pytest

from bench.benchmarks import (
    idle_latency,
    large_batches,
    long_queue,
    proxied_requests,
    subscribers,
    teams,
)
from bench.simulator.scheduler import Shape

# By name: the benchmark's module, the benchmark, and the module's constants to replace.
SMALL_RUNS = {
    "disconnect": (proxied_requests, proxied_requests.disconnect, {"SAMPLES": 2}),
    "idle-latency": (
        idle_latency,
        partial(idle_latency.idle_latency, with_peers=False),
        {"REQUESTS": 2},
    ),
    "long-queue": (long_queue, partial(long_queue.long_queue, queued=10), {"SAMPLES": 2}),
    "subscribers": (subscribers, subscribers.subscribers, {"WEBSOCKETS": 3, "RESUMING_CLIENTS": 6}),
    "update": (large_batches, partial(large_batches.update, count=300), {}),
    "usage": (teams, teams.usage_accuracy, {"CHAT_SHAPE": Shape(step_seconds=0.002)}),
}


@pytest.mark.parametrize("name", SMALL_RUNS)
async def test_a_small_run_ends_and_meets_its_exact_targets(stack, monkeypatch, name):
    module, benchmark, constants = SMALL_RUNS[name]
    for constant, value in constants.items():
        monkeypatch.setattr(module, constant, value)
    figures = await benchmark(stack)
    assert figures
    assert [str(each) for each in figures if each.minimum == each.maximum and not each.met] == []
