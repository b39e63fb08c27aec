"""How a Redis Cluster divides the CPU time of one Redis between its shards."""

import time
from collections.abc import Mapping

from bench.benchmarks import overhead
from bench.client import for_each, request_json, session
from bench.figures import PERCENT, Figure
from bench.harness import workloads
from bench.harness.run import Run, start_run
from bench.harness.systems import STOKER, stoker_on_cluster
from bench.harness.timeline import Engine
from bench.processes import CpuMeter
from bench.stack import Stack
from shared import Json

SHARDS, JOBS = 4, 12_000
TENTHS_OF_MICROSECONDS = "{:,.1f} µs"


async def busiest_shard(stack: Stack) -> list[Figure]:
    streaming = await overhead.streaming_engine(stack)
    instant = Engine(await stack.simulator(overhead.INSTANT))
    per_token, per_job = [], []
    for system in (STOKER, stoker_on_cluster(SHARDS)):
        async with start_run(stack, [streaming], system) as run:
            streams = await overhead.read_streams(run.deployment, streaming.model)
        per_token.append(_busiest(streams.cores) / streams.throughput)
        async with start_run(stack, [instant], system) as run:
            per_job.append(await _seconds_per_job(run, instant.model))
    figures: list[Figure] = []
    for unit, (single, busiest) in {"token": per_token, "job": per_job}.items():
        name = f"Simulated, CPU per {unit}"
        figures += (
            Figure(f"{name}: one Redis", 1e6 * single, TENTHS_OF_MICROSECONDS),
            Figure(
                f"{name}: the busiest of {SHARDS} shards", 1e6 * busiest, TENTHS_OF_MICROSECONDS
            ),
            Figure(f"{name}: relative to one Redis", busiest / single, PERCENT, maximum=0.35),
        )
    return figures


async def _seconds_per_job(run: Run, model: str) -> float:
    """Post one-token jobs as fast as the API takes them, and wait until all have run."""
    bodies = workloads.request_bodies(workloads.generate(JOBS, 9, range(1, 2)), model)
    async with session() as http:

        async def submit(body: Json) -> None:
            await request_json(http, f"{run.deployment.url}/v1/jobs", {"input": body})

        started, meter = time.monotonic(), CpuMeter(run.deployment.processes)
        await for_each(bodies, submit, concurrency=64)
        await run.timeline.wait_for(JOBS)
    return _busiest(meter.cores()) * (time.monotonic() - started) / JOBS


def _busiest(cores: Mapping[str, float]) -> float:
    return max(used for process, used in cores.items() if process.startswith("Redis"))
