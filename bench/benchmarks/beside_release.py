"""The CPU time and the latency that Stoker costs, relative to the first release in the same run."""

import math
from collections.abc import Mapping
from statistics import median

from bench.benchmarks import overhead
from bench.benchmarks.idle_latency import chats_beside_direct
from bench.client import session
from bench.figures import MICROSECONDS, MILLISECONDS, PERCENT, Figure
from bench.harness.run import start_run
from bench.harness.systems import RELEASED_STOKER, STOKER, System
from bench.harness.timeline import Engine
from bench.simulator.scheduler import Shape
from bench.stack import Stack

LINES = 15_000
ALL_PARTS = "all parts"


async def tokens(stack: Stack) -> list[Figure]:
    engine, results = await overhead.streaming_engine(stack), {}
    for system in (overhead.DIRECT, RELEASED_STOKER, STOKER):
        async with start_run(stack, [engine], system) as run:
            results[system] = await overhead.read_streams(run.deployment, engine.model)
    direct, name = results.pop(overhead.DIRECT), f"Simulated, {overhead.STREAMS} streams"
    figures = [
        Figure(
            f"{name}: relative to direct",
            result.throughput / direct.throughput,
            PERCENT,
            minimum=0.98 if system is STOKER else -math.inf,
            system=system.name,
        )
        for system, result in results.items()
    ]
    costs = {system: _costs(each.throughput, each.cores) for system, each in results.items()}
    return figures + _compare(f"{name}: CPU per token", costs, {ALL_PARTS: 0.5})


async def lines(stack: Stack) -> list[Figure]:
    engine = Engine(await stack.simulator(overhead.INSTANT))
    costs = {
        system: _costs(*await overhead.run_lines(stack, engine, system, LINES))
        for system in (RELEASED_STOKER, STOKER)
    }
    return _compare("Simulated, CPU per batch line", costs, {ALL_PARTS: 0.5, "Redis": 0.5})


async def first_token(stack: Stack) -> list[Figure]:
    """Compare the time added to a first token. Chats alternate, so that drift cancels."""
    engine, added = Engine(await stack.simulator(Shape())), dict[System, float]()
    async with (
        start_run(stack, [engine], RELEASED_STOKER) as released,
        start_run(stack, [engine], STOKER) as current,
        session() as http,
    ):
        urls = [released.deployment.url, current.deployment.url]
        chats, direct_ttft = await chats_beside_direct(http, urls, engine)
    for system, of_system in zip((RELEASED_STOKER, STOKER), chats, strict=True):
        added[system] = 1000 * (median(chat.ttft for chat in of_system) - direct_ttft)
    name = "Simulated, idle: added to the first token"
    ratio = added[STOKER] / added[RELEASED_STOKER]
    return [
        *(Figure(name, each, MILLISECONDS, system=system.name) for system, each in added.items()),
        Figure(f"{name}: relative to the release", ratio, PERCENT, maximum=0.6),
    ]


def _costs(per_second: float, cores: Mapping[str, float]) -> dict[str, float]:
    """The microseconds of CPU time that each process spends on a token or a line."""
    by_process = {process: 1e6 * used / per_second for process, used in cores.items()}
    return by_process | {ALL_PARTS: sum(by_process.values())}


def _compare(
    name: str, costs: Mapping[System, Mapping[str, float]], targets: Mapping[str, float]
) -> list[Figure]:
    figures: list[Figure] = []
    for part, released in costs[RELEASED_STOKER].items():
        figures += (
            Figure(f"{name}, {part}", each[part], MICROSECONDS, system=system.name)
            for system, each in costs.items()
        )
        ratio, target = costs[STOKER][part] / released, targets.get(part, math.inf)
        figures.append(
            Figure(f"{name}, {part}: relative to the release", ratio, PERCENT, maximum=target)
        )
    return figures
