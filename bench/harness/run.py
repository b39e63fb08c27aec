"""A run: one system in front of some engines, whose metrics are sampled meanwhile."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from bench.client import MAX_RUN_SECONDS, session
from bench.figures import Figure, throughput_figures
from bench.harness import peers
from bench.harness.systems import Deployment, JobTimes, System
from bench.harness.timeline import Engine, Sampler, Timeline
from bench.harness.workloads import RequestSize, request_bodies, with_new_salt
from bench.stack import Stack
from shared import Json
from worker.engine.metrics import EngineMetrics

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class EndToEnd:
    """The measurements of a backlog from start to finish, ramp-up and tail included."""

    started: float  # by time.monotonic()
    seconds: float
    tokens: float  # output tokens, or input tokens for embeddings
    # The time and each engine's metrics, for as long as some of the backlog had not started.
    busy_samples: list[tuple[float, list[EngineMetrics]]]

    @property
    def throughput(self) -> float:
        return self.tokens / self.seconds

    def compared_with(self, flood: "EndToEnd", name: str, minimum: float) -> list[Figure]:
        # Tokens beyond the flood's would be work that ran twice, which must not count.
        useful = min(self.tokens, flood.tokens) / self.seconds
        return throughput_figures(name, useful, flood.throughput, minimum)


@dataclass(frozen=True, slots=True)
class Run:
    deployment: Deployment
    timeline: Timeline  # of all the engines together
    per_engine: list[Timeline]

    async def measure_end_to_end(self, work: Awaitable[JobTimes | None]) -> EndToEnd:
        """Time `work`, which must be the run's first, and return when all of it is answered.

        If `work` returns job times, those are used, which leaves out the time taken to enqueue.
        """
        started = time.monotonic()
        jobs = await asyncio.wait_for(work, MAX_RUN_SECONDS)
        started, ended = (
            (jobs.first_start, jobs.last_finish) if jobs else (started, time.monotonic())
        )
        await self.timeline.until_up_to_date()

        busy_samples = []
        for index, at in enumerate(self.timeline.times):
            samples = [timeline.samples[index] for timeline in self.per_engine]
            # Stoker's backlog waits in Redis, and a flood's inside the engines.
            if (started <= at <= jobs.last_start) if jobs else all(s.waiting for s in samples):
                busy_samples.append((at, samples))
        first, *_, last = self.timeline.samples
        tokens = self.timeline.tokens or last.prompt_tokens - first.prompt_tokens
        return EndToEnd(started, ended - started, tokens, busy_samples)


@asynccontextmanager
async def start_run(
    stack: Stack,
    engines: Sequence[Engine],
    system: System,
    backlog: Sequence[RequestSize] = (),
    bodies: Sequence[Json] = (),
) -> AsyncIterator[Run]:
    """Start the system, and let it work on the `backlog` or the `bodies` until the block ends.

    The system is then stopped, and the engines are idle again before this returns.
    """
    log.info("  Starting a run of %s.", system.name)
    sampler, bodies = Sampler(engines), request_bodies(backlog, engines[0].model) or bodies
    async with stack.inner() as run_stack, session() as http:
        http.headers.update(peers.AUTHORIZATION)
        deployment = await system.start(run_stack, engines)

        async def send_backlog() -> None:
            if bodies:
                await deployment.send(http, bodies)

        async with sampler.sampling(), asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(send_backlog())
            yield Run(deployment, sampler.total, sampler.per_engine)
            sending.cancel()
    for engine in engines:
        await engine.until_idle()


async def run_end_to_end(
    stack: Stack, engines: Sequence[Engine], system: System, bodies: Sequence[Json]
) -> EndToEnd:
    """Run a whole backlog through a system whose `send` waits for the answers."""
    bodies = with_new_salt(bodies)
    async with start_run(stack, engines, system) as run, session() as http:
        http.headers.update(peers.AUTHORIZATION)
        return await run.measure_end_to_end(run.deployment.send(http, bodies))
