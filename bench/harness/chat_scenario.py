"""Runs chats on top of a backlog through one system, and measures both."""

import asyncio
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from bench.figures import percentile
from bench.harness import workloads
from bench.harness.chat import CHAT_TIMEOUT_SECONDS, Arrivals, run_chats
from bench.harness.run import start_run
from bench.harness.systems import System
from bench.harness.timeline import Engine
from bench.harness.workloads import RequestSize
from bench.processes import CpuMeter
from bench.stack import Stack

CHAT = RequestSize(input_tokens=80, output_tokens=50)


@dataclass(frozen=True, slots=True)
class Scenario:
    backlog: Sequence[RequestSize]
    chats: Arrivals
    warm_up_seconds: float = 8

    @property
    def measured_seconds(self) -> float:
        """Throughput is measured from the end of the warm-up until the last chat arrives."""
        return self.chats[-1][0]


@dataclass(frozen=True, slots=True)
class Result:
    throughput: float  # output tokens per second
    running: float  # the mean number of running sequences
    ttfts: list[float]  # in seconds, one for each chat
    cores: float  # used by the system's own processes, if its deployment lists any
    token_gaps: list[float]  # in seconds, between the reads of all chats' tokens

    @property
    def ttft_p95(self) -> float:
        return percentile(self.ttfts, 0.95)


def random_arrivals(count: int, seconds: float, size: RequestSize = CHAT) -> Arrivals:
    rng = random.Random(0)
    return [(offset, size) for offset in sorted(rng.uniform(0, seconds) for _ in range(count))]


async def measure(
    stack: Stack,
    engine: Engine,
    system: System,
    scenario: Scenario,
    with_chats: bool = True,
    on_measured: Callable[[], object] = lambda: None,
) -> Result:
    """Measure throughput while the chats arrive, call `on_measured`, and wait for the chats."""
    # On a fast engine the measurement stops here, before the backlog runs out.
    max_tokens = 0.85 * workloads.total_output_tokens(scenario.backlog) or math.inf
    async with start_run(stack, [engine], system, scenario.backlog) as run:
        timeline = run.timeline
        if scenario.backlog:
            await timeline.wait_for(1, CHAT_TIMEOUT_SECONDS)
        start = await timeline.wait_for(max_tokens / 4, scenario.warm_up_seconds)
        meter = CpuMeter(run.deployment.processes)
        measuring = asyncio.create_task(timeline.wait_for(max_tokens, scenario.measured_seconds))
        measuring.add_done_callback(lambda _: on_measured())
        end, chats = await asyncio.gather(
            measuring,
            run_chats(run.deployment.url, engine.model, scenario.chats if with_chats else []),
        )
        cores = sum(meter.cores().values())
    running = fmean(sample.running for sample in timeline.samples_between(start, end))
    ttfts, gaps = [chat.ttft for chat in chats], [gap for chat in chats for gap in chat.chunk_gaps]
    return Result(timeline.throughput(start, end), running, ttfts, cores, gaps)
