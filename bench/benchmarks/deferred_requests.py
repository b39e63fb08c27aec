"""Backlogs whose requests vLLM defers: those for LoRA adapters, and those with a grammar."""

import asyncio
from collections.abc import Sequence

from bench.client import finish_batch, session
from bench.figures import Figure
from bench.harness import workloads
from bench.harness.run import run_end_to_end, start_run
from bench.harness.systems import FLOOD, STOKER, STOKER_COLD_START
from bench.harness.timeline import Engine
from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL, adapter_names
from bench.stack import Stack
from shared import Json

ADAPTERS = 8
SLOTS, REQUESTS = 64, 1_600
GRAMMAR_SECONDS = 0.5


async def adapters(stack: Stack, max_loras: int) -> list[Figure]:
    """Each request is for another adapter than the one before it."""
    names = adapter_names(ADAPTERS)
    sizes = workloads.typical(REQUESTS)
    bodies = [size.body(names[number % ADAPTERS]) for number, size in enumerate(sizes)]
    shape = Shape(slots=SLOTS, adapters=ADAPTERS, max_loras=max_loras)
    return await _compare(stack, shape, bodies, f"{ADAPTERS} adapters, {max_loras} at once")


async def grammars(stack: Stack) -> list[Figure]:
    structured = {"response_format": {"type": "json_object"}}
    bodies = [size.body(MODEL) | structured for size in workloads.typical(2 * REQUESTS)]
    shape = Shape(grammar_seconds=GRAMMAR_SECONDS)
    return await _compare(stack, shape, bodies, f"grammars of up to {GRAMMAR_SECONDS} s")


async def _compare(stack: Stack, shape: Shape, bodies: Sequence[Json], name: str) -> list[Figure]:
    """Time a flood, single jobs and a batch. Each has its own engine, and all three run at once."""
    first, second, third = [[Engine(await stack.simulator(shape))] for _ in range(3)]
    async with start_run(stack, third, STOKER) as run, session() as http:
        flood, jobs, batch = await asyncio.gather(
            run_end_to_end(stack, first, FLOOD, bodies),
            run_end_to_end(stack, second, STOKER_COLD_START, bodies),
            run.measure_end_to_end(finish_batch(http, run.deployment.url, bodies)),
        )
    return [
        *jobs.compared_with(flood, f"Simulated, {name}, as single jobs", minimum=0.9),
        *batch.compared_with(flood, f"Simulated, {name}, as a batch", minimum=0.9),
    ]
