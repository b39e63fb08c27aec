"""Measures throughput from the engines' own counters, so that every system is measured alike."""

import asyncio
import math
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NoReturn

from bench.client import read_metrics, session
from bench.simulator.server import MODEL
from worker.engine.metrics import EngineMetrics


@dataclass(frozen=True, slots=True)
class Engine:
    url: str
    model: str = MODEL
    sample_seconds: float = 0.1  # between two reads of its metrics

    async def until_idle(self) -> None:
        async with session() as http:
            while True:
                metrics = await read_metrics(http, self.url)
                if not metrics.running and not metrics.waiting:
                    return
                await asyncio.sleep(self.sample_seconds)


class Timeline:
    """The samples of one engine's metrics during a run, or of several engines added up.

    A point in the run is given as the number of output tokens generated since the first sample.
    So `seconds(1_000, 5_000)` is the time from the 1,000th token to the 5,000th, and two systems
    can be compared over the same part of a backlog.
    """

    def __init__(self) -> None:
        self.times: list[float] = []  # by time.monotonic()
        self.samples: list[EngineMetrics] = []
        self._tokens: list[float] = []
        self._sampled = asyncio.Event()

    @property
    def tokens(self) -> float:
        """The output tokens generated so far."""
        return self._tokens[-1] if self._tokens else 0

    def add(self, at: float, sample: EngineMetrics) -> None:
        self.times.append(at)
        self.samples.append(sample)
        self._tokens.append(sample.generation_tokens - self.samples[0].generation_tokens)
        self._sampled.set()

    async def next_sample(self) -> None:
        self._sampled.clear()
        await self._sampled.wait()

    async def until_up_to_date(self) -> None:
        """Wait for a sample that was requested after this call. The next one may not have been."""
        await self.next_sample()
        await self.next_sample()

    async def wait_for(self, tokens: float = math.inf, seconds: float = math.inf) -> float:
        """Wait until `tokens` are generated or `seconds` have passed, and return the count."""
        deadline = time.monotonic() + seconds
        while not self.samples or (self.tokens < tokens and time.monotonic() < deadline):
            await self.next_sample()
        return self.tokens

    def seconds(self, start: float, end: float) -> float:
        return self._time_at(end) - self._time_at(start)

    def throughput(self, start: float, end: float) -> float:
        """Return output tokens per second."""
        return (end - start) / self.seconds(start, end) if end > start else 0

    def samples_between(self, start: float, end: float) -> list[EngineMetrics]:
        return self.samples[self._index(start) : self._index(end) + 1]

    def preemptions(self, end: float) -> float:
        return self.samples[self._index(end)].preemptions - self.samples[0].preemptions

    def hit_rate(self, first_sample: int = 0) -> float:
        """Return the share of prompt tokens that came from the prefix cache, since that sample."""
        first, last = self.samples[first_sample], self.samples[-1]
        prompt_tokens = last.prompt_tokens - first.prompt_tokens
        return (last.cached_tokens - first.cached_tokens) / max(1, prompt_tokens)

    def end_of_waiting(self) -> float:
        """Return the last point at which requests were waiting inside the engine."""
        points = zip(self._tokens, self.samples, strict=True)
        return max(tokens for tokens, sample in points if sample.waiting)

    def _index(self, tokens: float) -> int:
        return min(bisect_left(self._tokens, tokens), len(self._tokens) - 1)

    def _time_at(self, tokens: float) -> float:
        """Interpolate between the samples before and after this point."""
        index = self._index(max(1, tokens))
        before, after = self._tokens[index - 1 : index + 1]
        overshoot = (after - tokens) / (after - before)
        return self.times[index] - overshoot * (self.times[index] - self.times[index - 1])


class Sampler:
    """Keeps a timeline for each engine, and one for their total."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self.total = Timeline()
        self.per_engine = [Timeline() for _ in engines]
        self._engines = engines

    @asynccontextmanager
    async def sampling(self) -> AsyncIterator[None]:
        """Take samples until the block ends. The first is taken before the block starts."""
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(self._sample_forever())
            await self.total.next_sample()
            yield
            task.cancel()

    async def _sample_forever(self) -> NoReturn:
        async with session() as http:
            while True:
                reads = (read_metrics(http, engine.url) for engine in self._engines)
                samples, now = await asyncio.gather(*reads), time.monotonic()
                for timeline, sample in zip(self.per_engine, samples, strict=True):
                    timeline.add(now, sample)
                self.total.add(now, sum_of(samples))
                await asyncio.sleep(self._engines[0].sample_seconds)


def sum_of(samples: Sequence[EngineMetrics]) -> EngineMetrics:
    """Add up the gauges and counters of several engines."""
    return EngineMetrics(
        running=sum(sample.running for sample in samples),
        waiting=sum(sample.waiting for sample in samples),
        prompt_tokens=sum(sample.prompt_tokens for sample in samples),
        generation_tokens=sum(sample.generation_tokens for sample in samples),
        preemptions=sum(sample.preemptions for sample in samples),
        cached_tokens=sum(sample.cached_tokens for sample in samples),
    )
