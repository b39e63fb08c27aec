"""The time that a whole backlog takes, ramp-up and tail included, compared with a flood's."""

import asyncio
import json
import math
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean

import aiohttp

from bench.client import run_batch, session
from bench.figures import SECONDS, Figure, max_waiting, percentile, throughput_figures
from bench.harness import workloads
from bench.harness.run import EndToEnd, run_end_to_end, start_run
from bench.harness.systems import FLOOD, STOKER, STOKER_COLD_START
from bench.harness.timeline import Engine
from bench.harness.workloads import RequestSize, request_bodies, with_new_salt
from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL
from bench.stack import Stack
from cli.children import Child
from cli.engines.gpus import find_gpus
from cli.engines.launch import CPU_MODEL, find_vllm
from cli.engines.models import ModelSpec
from shared import Json

GSM8K_QUESTIONS = 200
# About a minute of work for each size of engine.
JOBS_BY_SLOTS = {16: 400, 256: 3_500, 1_024: 6_000}
SHORT_JOBS, EIGHT_ENGINE_JOBS, BATCH_LINES = 15_000, 12_000, 4_500
# These engines step slowly, so that two cores can run the simulators and the workers too.
SHORT_JOB_SHAPE = Shape(slots=256, step_seconds=0.04, seconds_per_prompt_token=0.000_025)
EIGHT_ENGINE_SHAPE = Shape(slots=256, step_seconds=0.04)
# `vllm bench serve` for the CPU build, whose `vllm` command fails on its own package name.
_BENCH_SERVE = (
    "from vllm.benchmarks.serve import add_cli_args, main;"
    "from vllm.utils.argparse_utils import FlexibleArgumentParser;"
    "add_cli_args(parser := FlexibleArgumentParser()); main(parser.parse_args())"
)


async def cold_start(stack: Stack, slots: int) -> list[Figure]:
    """Check that a new worker fills an engine of this size soon, without flooding it."""
    bodies = request_bodies(workloads.typical(JOBS_BY_SLOTS[slots]), MODEL)
    stoker, flood = await _simulate(stack, [Shape(slots=slots)], bodies)
    samples = [(at, sample) for at, (sample,) in stoker.busy_samples]
    waiting = percentile((sample.waiting for _, sample in samples), 0.95)
    allowed = max_waiting(sample.running for _, sample in samples)
    full_at = next((at for at, sample in samples if sample.running >= slots), math.inf)
    name = f"Simulated, cold start on {slots:,} slots"
    return [
        *stoker.compared_with(flood, name, minimum=0.97),
        Figure(f"{name}: waiting in vLLM, p95", waiting, maximum=allowed),
        Figure(f"{name}: time until full", full_at - stoker.started, SECONDS, maximum=5),
    ]


async def short_jobs(stack: Stack) -> list[Figure]:
    """Measure jobs so short that they start and end between two reads of the engine's gauges."""
    chats = request_bodies(workloads.generate(SHORT_JOBS, 80, range(1, 6)), MODEL)
    embeddings = [{"model": MODEL, "input": RequestSize(80, 0).prompt()} for _ in range(SHORT_JOBS)]
    figures = []
    for name, bodies in {"answers of 1 to 5 tokens": chats, "embeddings": embeddings}.items():
        stoker, flood = await _simulate(stack, [SHORT_JOB_SHAPE], bodies)
        figures += stoker.compared_with(flood, f"Simulated, cold start on {name}", minimum=0.9)
    return figures


async def eight_engines(stack: Stack) -> list[Figure]:
    bodies = request_bodies(workloads.typical(EIGHT_ENGINE_JOBS), MODEL)
    stoker, flood = await _simulate(stack, [EIGHT_ENGINE_SHAPE] * 8, bodies)
    name = "Simulated, cold start on 8 engines of 256 slots"
    # Even a flood shows under 256, since the gauge is set after a step's finished sequences leave.
    running, minimum = _running_in_emptiest(stoker), _running_in_emptiest(flood)
    return [
        Figure(f"{name}: running in the emptiest engine, median", running, minimum=minimum),
        *stoker.compared_with(flood, name, minimum=0.9),
    ]


async def gsm8k(stack: Stack, questions: Sequence[str]) -> list[Figure]:
    _, url = await stack.vllm(CPU_MODEL)
    engines = [Engine(url, CPU_MODEL, sample_seconds=2)]
    options = {"model": engines[0].model, "max_tokens": 64, "temperature": 0}
    bodies = [{"messages": [{"role": "user", "content": each}], **options} for each in questions]
    await run_end_to_end(stack, engines, FLOOD, bodies[:4])  # Warms the engine up.
    flood = await run_end_to_end(stack, engines, FLOOD, bodies)
    stoker = await run_end_to_end(stack, engines, STOKER_COLD_START, bodies)
    name = f"Real vLLM, {len(questions)} questions, all succeeded"
    return stoker.compared_with(flood, name, minimum=0.95)


async def batches(stack: Stack) -> list[Figure]:
    """Time the same lines as one batch and as five batches, from upload to last result."""
    bodies, shape = request_bodies(workloads.typical(BATCH_LINES), MODEL), Shape(slots=256)
    engines = [Engine(await stack.simulator(shape), sample_seconds=1)]
    flood = await run_end_to_end(stack, engines, FLOOD, bodies)
    figures = []
    for count, name in {1: "one batch", 5: "5 batches back to back"}.items():
        async with start_run(stack, engines, STOKER) as run, session() as http:
            files = [with_new_salt(bodies[number::count]) for number in range(count)]
            sending = _send_back_to_back(http, run.deployment.url, files, overlap=2 * shape.slots)
            stoker = await run.measure_end_to_end(sending)
        figures += stoker.compared_with(flood, f"Simulated, {name}", minimum=0.97)
    return figures


async def bench_serve(stack: Stack) -> list[Figure]:
    """Run vLLM's own benchmark directly and through Stoker, in an ABBA order that cancels drift."""
    model = CPU_MODEL
    _, engine = await stack.vllm(model)
    api, _ = await stack.fleet(engine)
    program, *args = find_vllm(find_gpus().visible).launch(ModelSpec(model, ())).command
    start = [program, "bench", "serve"] if args[0] == "serve" else [program, "-c", _BENCH_SERVE]

    async def run(url: str, seed: int, prompts: int = 100) -> Json:
        path = stack.folder / f"serve-{seed}.json"
        flags = (
            f"--base-url={url} --model={model} --num-prompts={prompts} --seed={seed} --ignore-eos "
            "--dataset-name=random --random-input-len=32 --random-output-len=48 --save-result"
        )
        command = [*start, *flags.split(), f"--result-filename={path}"]
        async with Child("vllm bench serve", command, log=path.with_suffix(".log")) as client:
            if await client.exited():
                client.check()
        result: Json = json.loads(path.read_text())
        return result

    await run(engine, 0, prompts=4)  # Warms the engine up.
    first, *via_stoker, last = [
        await run(url, seed) for seed, url in enumerate([engine, api, api, engine], 1)
    ]
    stoker, direct = (
        fmean(run["output_throughput"] for run in runs) for runs in (via_stoker, (first, last))
    )
    name = "Real vLLM, `vllm bench serve`"
    return [
        *throughput_figures(name, stoker, direct, minimum=0.95),
        Figure.exactly(f"{name}: failed requests", sum(run["failed"] for run in via_stoker), 0),
    ]


def read_questions(path: Path) -> list[str]:
    """Return the first questions of GSM8K's test.jsonl."""
    questions = []
    with path.open(encoding="utf-8-sig") as lines:
        for line in islice(filter(str.strip, lines), GSM8K_QUESTIONS):
            match json.loads(line):
                case {"question": str(question)}:
                    questions.append(question)
                case _:
                    raise ValueError(f"row {len(questions) + 1} has no `question`")
    if not questions:
        raise ValueError("the file is empty")
    return questions


async def _simulate(
    stack: Stack, shapes: Sequence[Shape], bodies: Sequence[Json]
) -> tuple[EndToEnd, EndToEnd]:
    """Return Stoker's run from a cold start and a flood's, on a simulator of each shape."""
    engines = [Engine(await stack.simulator(shape)) for shape in shapes]
    flood = await run_end_to_end(stack, engines, FLOOD, bodies)
    return await run_end_to_end(stack, engines, STOKER_COLD_START, bodies), flood


def _running_in_emptiest(run: EndToEnd) -> float:
    by_engine = zip(*(samples for _, samples in run.busy_samples), strict=True)
    return min(percentile((sample.running for sample in samples), 0.5) for samples in by_engine)


async def _send_back_to_back(
    http: aiohttp.ClientSession, api: str, files: Sequence[Sequence[Json]], overlap: int
) -> None:
    """Upload each batch when the batch before it has `overlap` results to go."""

    async def send(bodies: Sequence[Json], nearly_done: asyncio.Event) -> None:
        remaining = len(bodies)
        async for _ in run_batch(http, api, bodies):
            if (remaining := remaining - 1) <= overlap:
                nearly_done.set()

    async with asyncio.TaskGroup() as tasks:
        for bodies in files:
            tasks.create_task(send(bodies, nearly_done := asyncio.Event()))
            await nearly_done.wait()
