"""Chats on top of a backlog: their time to first token, and the throughput that is left."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from statistics import fmean, median

import aiohttp

from bench.client import read_metrics, request_json, session
from bench.figures import (
    CHAT_TTFT,
    MILLISECONDS,
    PERCENT,
    RELATIVE_THROUGHPUT,
    SECONDS,
    TIMES,
    TOKENS_PER_SECOND,
    Figure,
    percentile,
)
from bench.harness import peers, workloads
from bench.harness.chat import Arrivals
from bench.harness.chat_scenario import Result, Scenario, measure, random_arrivals
from bench.harness.systems import (
    FLOOD,
    LITELLM,
    STOKER,
    TUNED_CONCURRENCY,
    VLLM_ROUTER,
    System,
    fixed_concurrency,
    stock_arq,
)
from bench.harness.timeline import Engine
from bench.harness.workloads import RequestSize
from bench.simulator.scheduler import Shape
from bench.stack import Stack
from cli.engines.launch import CPU_MODEL
from shared.errors import FatalError

# The concurrencies of a sweep, as multiples of the batch size that a flood reached. Just under 1,
# a client leaves slots free for chats, as Stoker's headroom does.
SWEEP_FACTORS = (0.95, 0.975, 1.1)
UNTUNED_CONCURRENCIES = (5, 30)


GPU_SCENARIO = Scenario(workloads.typical(10_000), random_arrivals(100, seconds=40))
# The backlog on a CPU lasts this long, so that every chat arrives while the engine is full.
CPU_BACKLOG_SECONDS = 100


class _Comparison:
    """Runs GPU_SCENARIO, on a new simulator each time or on the user's engine.

    Simulated runs can overlap. Runs on the user's engine take turns.
    """

    def __init__(self, stack: Stack, users_engine: Engine | None) -> None:
        self._stack = stack
        self._users_engine = users_engine
        self._engine_lock = asyncio.Lock()
        self._flood_measured = asyncio.Event()

    async def run(self, system: System) -> Result:
        """Measure a system, after the flood: sending a backlog takes CPU time from other runs."""
        if system is not FLOOD:
            await self._flood_measured.wait()
        async with self._idle_engine() as engine:
            return await measure(
                self._stack, engine, system, GPU_SCENARIO, on_measured=self._flood_measured.set
            )

    @asynccontextmanager
    async def _idle_engine(self) -> AsyncIterator[Engine]:
        if self._users_engine:
            async with self._engine_lock:
                yield self._users_engine
        else:
            async with self._stack.inner() as stack:
                yield Engine(await stack.simulator(Shape()))


async def all_systems(stack: Stack, url: str | None = None) -> list[Figure]:
    """Compare Stoker with every other system, on the engine at `url` or else on a simulator.

    To save time, simulated runs that need little CPU overlap: the fixed concurrencies with each
    other, and with the minutes in which a flood only works off its backlog. Stoker, arq and
    LiteLLM each have the machine to themselves.
    """
    engine = await _check_engine(url) if url else None
    peers.install_all()
    comparison = _Comparison(stack, engine)
    async with asyncio.TaskGroup() as tasks:
        router = tasks.create_task(comparison.run(VLLM_ROUTER))
        flood = await comparison.run(FLOOD)
        sweep = [math.ceil(flood.running * factor) for factor in SWEEP_FACTORS]
        fixed = {
            concurrency: tasks.create_task(comparison.run(fixed_concurrency(concurrency)))
            for concurrency in {*sweep, *UNTUNED_CONCURRENCIES}
        }
    tuned = _best_concurrency({each: fixed[each].result() for each in sweep})
    results = {
        FLOOD.name: flood,
        TUNED_CONCURRENCY: fixed[tuned].result(),
        **{fixed_concurrency(each).name: fixed[each].result() for each in UNTUNED_CONCURRENCIES},
        VLLM_ROUTER.name: router.result(),
    }
    for system in (STOKER, stock_arq(tuned), LITELLM):
        results[system.name] = await comparison.run(system)

    name = f"{engine.model if engine else 'Simulated, 256 slots'}, chats on a backlog of 10,000"
    figures = [
        Figure(f"{name}: flood throughput", flood.throughput, TOKENS_PER_SECOND),
        Figure(f"{name}: {TUNED_CONCURRENCY}", tuned),
    ]
    for system_name, result in results.items():
        relative = result.throughput / flood.throughput
        figures += (
            Figure(f"{name}: {RELATIVE_THROUGHPUT}", relative, PERCENT, system=system_name),
            Figure(
                f"{name}: {CHAT_TTFT}", result.ttft_p95 * 1000, MILLISECONDS, system=system_name
            ),
        )
    return figures + _target_figures(name, results[STOKER.name], flood)


async def small_engine(stack: Stack) -> list[Figure]:
    """Measure an engine of 32 slots, where each slot kept free for chats costs more."""
    engine = Engine(await stack.simulator(Shape(slots=32, step_seconds=0.02)))
    scenario = Scenario(GPU_SCENARIO.backlog, random_arrivals(40, seconds=60))
    flood = await measure(stack, engine, FLOOD, scenario, with_chats=False)
    stoker = await measure(stack, engine, STOKER, scenario)
    return _target_figures("Simulated, 32 slots, chats on a backlog of 10,000", stoker, flood)


async def kv_cache_bound(stack: Stack) -> list[Figure]:
    """Measure an engine that runs out of KV cache long before it runs out of slots."""
    engine = Engine(await stack.simulator(Shape(kv_tokens=200_000)))
    scenario = Scenario(workloads.generate(1_200, 2_000, range(200, 601)), GPU_SCENARIO.chats)
    flood = await measure(stack, engine, FLOOD, scenario, with_chats=False)
    stoker = await measure(stack, engine, STOKER, scenario)
    idle = await measure(stack, engine, STOKER, Scenario((), random_arrivals(25, 10), 0))
    name = "Simulated, chats on a backlog that fills the KV cache"
    figures = _target_figures(name, stoker, flood)
    for case, result in {"with the backlog": stoker, "on an idle engine": idle}.items():
        gap = percentile(result.token_gaps, 0.99) * 1_000
        figures.append(
            Figure(
                f"{name}: time between tokens at the client, p99", gap, MILLISECONDS, system=case
            )
        )
    return figures


async def replay_trace(stack: Stack, trace: Arrivals) -> list[Figure]:
    """Replay a production trace, sped up until its chats alone use a third of the engine."""
    engine = Engine(await stack.simulator(Shape()))
    sizes = [size for _, size in trace]
    backlog = sizes * math.ceil(10_000 / len(trace))
    flood_scenario = Scenario(backlog[:4_000], GPU_SCENARIO.chats)
    flood = await measure(stack, engine, FLOOD, flood_scenario, with_chats=False)
    seconds = 3 * workloads.total_output_tokens(sizes) / flood.throughput
    chats = [(offset * seconds / trace[-1][0], size) for offset, size in trace]
    alone = await measure(stack, engine, STOKER, Scenario((), chats, warm_up_seconds=0))
    busy = await measure(stack, engine, STOKER, Scenario(backlog, chats))
    name = "Simulated, a trace of chats on a backlog"
    slowdown, relative = busy.ttft_p95 / alone.ttft_p95, busy.throughput / flood.throughput
    return [
        Figure(f"{name}: {CHAT_TTFT}", busy.ttft_p95 * 1000, MILLISECONDS),
        Figure(f"{name}: {CHAT_TTFT}, relative to no backlog", slowdown, TIMES, maximum=3),
        Figure(f"{name}: {RELATIVE_THROUGHPUT}", relative, PERCENT, minimum=0.9),
    ]


async def real_vllm(stack: Stack) -> list[Figure]:
    """Compare Stoker with a flood on vLLM's CPU build, in an ABBA order that cancels CPU drift."""
    _, url = await stack.vllm(CPU_MODEL)
    engine = await _check_engine(url, sample_seconds=2)
    scenario = await _cpu_scenario(stack, engine)
    results: dict[System, list[Result]] = {FLOOD: [], STOKER: []}
    for system in [FLOOD, STOKER, STOKER, FLOOD] * 2:
        # A flood's chats wait for the whole backlog, so only the first flood gets any.
        with_chats = system is STOKER or not results[FLOOD]
        results[system].append(await measure(stack, engine, system, scenario, with_chats))
    name, floods, stokers = "Real vLLM on a CPU, chats on a backlog", *results.values()
    relative = fmean(run.throughput for run in stokers) / fmean(run.throughput for run in floods)
    speedup = median(floods[0].ttfts) / median(ttft for run in stokers for ttft in run.ttfts)
    return [
        Figure(f"{name}: requests in the backlog", len(scenario.backlog)),
        *_summarize(name, FLOOD, floods),
        *_summarize(name, STOKER, stokers),
        Figure(f"{name}: Stoker's {RELATIVE_THROUGHPUT}", relative, PERCENT, minimum=0.97),
        Figure(f"{name}: Stoker's own CPU", fmean(run.cores for run in stokers), "{:.2f} cores"),
        Figure(f"{name}: first token sooner than in a flood, median", speedup, TIMES, minimum=50),
    ]


async def _cpu_scenario(stack: Stack, engine: Engine) -> Scenario:
    """Size the backlog by a short flood, since some CPUs run vLLM several times faster."""
    # A chat is as large as the backlog's requests. The extra prefill of larger chats would lower
    # the throughput, and look like a cost of Stoker's.
    size, output_lengths = RequestSize(20, 48), range(32, 65)
    backlog = workloads.generate(300, size.input_tokens, output_lengths)
    trial = Scenario(backlog, [(10, size)])
    flood = await measure(stack, engine, FLOOD, trial, with_chats=False)
    count = max(len(backlog), round(CPU_BACKLOG_SECONDS * flood.throughput / size.output_tokens))
    backlog = workloads.generate(count, size.input_tokens, output_lengths)
    return Scenario(backlog, random_arrivals(7, seconds=40, size=size), warm_up_seconds=18)


def _summarize(name: str, system: System, runs: Sequence[Result]) -> Iterator[Figure]:
    for what, template, values in (
        ("throughput", TOKENS_PER_SECOND, [run.throughput for run in runs]),
        ("running sequences", "{:.1f}", [run.running for run in runs]),
        ("time to first token", SECONDS, [ttft for run in runs for ttft in run.ttfts]),
    ):
        spread = min(values), max(values)
        yield Figure(f"{name}: {what}", median(values), template, system=system.name, spread=spread)


def _best_concurrency(sweep: Mapping[int, Result]) -> int:
    """Pick as an operator would: nearly full throughput, then a short TTFT, then the fastest."""
    max_throughput = max(run.throughput for run in sweep.values())
    fast = {each: run for each, run in sweep.items() if run.throughput >= 0.95 * max_throughput}
    min_ttft = min(run.ttft_p95 for run in fast.values())
    responsive = [each for each, run in fast.items() if run.ttft_p95 <= 1.25 * min_ttft]
    return max(responsive, key=lambda each: fast[each].throughput)


def _target_figures(name: str, stoker: Result, flood: Result) -> list[Figure]:
    mean_step_seconds = stoker.running / stoker.throughput
    steps, relative = stoker.ttft_p95 / mean_step_seconds, stoker.throughput / flood.throughput
    minimum = 0.95 if flood.running >= 96 else 0.85
    return [
        Figure(f"{name}: Stoker's {CHAT_TTFT}", steps, "{:.1f} engine steps", maximum=4),
        Figure(f"{name}: Stoker's {RELATIVE_THROUGHPUT}", relative, PERCENT, minimum),
    ]


async def _check_engine(url: str, sample_seconds: float = 0.5) -> Engine:
    """Check that a real engine is up and idle, and find the model that it serves."""
    async with session() as http:
        try:
            models = await request_json(http, f"{url}/v1/models")
            metrics = await read_metrics(http, url)
        except (aiohttp.ClientError, ValueError, RuntimeError) as error:
            message = f"--engine: {url} must be a running vLLM, with metrics and no API key."
            raise FatalError(f"{message} {error}") from error
    if metrics.running or metrics.waiting:
        raise FatalError("The engine is in use. The benchmark floods it, so it must be idle.")
    return Engine(url, models["data"][0]["id"], sample_seconds)
