"""The Redis memory that ended jobs take, with default settings."""

import asyncio
from collections import Counter

import aiohttp
import orjson

from bench.client import for_each, has_work, request_json, session
from bench.figures import PERCENT, TIMES, Figure
from bench.simulator import text
from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL
from bench.stack import Stack
from shared import Json
from shared.store import Store, keys

MAX_MEMORY_BYTES = 32 << 20
TEXTS_PER_JOB, DIMENSIONS = 32, 768
RESULT_BYTES = 19 * TEXTS_PER_JOB * DIMENSIONS  # a little less than a job's result
CLIENTS = 16

JOBS_PER_SECOND, SECONDS_PER_DAY = 60, 86_400
# A day's jobs must fit in 2 GB. Stoker accepts jobs from every key until Redis is 75% full.
MAX_BYTES_PER_JOB = 0.75 * (2 << 30) / (JOBS_PER_SECOND * SECONDS_PER_DAY)


def _texts(number: int) -> list[str]:
    return [f"Text {each} of job {number}" for each in range(TEXTS_PER_JOB)]


async def large_results(stack: Stack) -> list[Figure]:
    """Queue ten times more results than Redis can hold, while a second key sends small jobs."""
    await stack.redis("--maxmemory", str(MAX_MEMORY_BYTES))
    first_key, second_key = await stack.key("first"), await stack.key("second")
    _, api = await stack.api(model=(MODEL,))
    await stack.worker(await stack.simulator(Shape()))
    store = await stack.enter_async_context(Store(stack.redis_url))
    first = await stack.enter_async_context(session(first_key))
    second = await stack.enter_async_context(session(second_key))
    jobs, count = f"{api}/v1/jobs", 10 * MAX_MEMORY_BYTES // RESULT_BYTES + 1
    ids: dict[int, str] = {}
    counts = Counter[str]()

    async def submit(number: int) -> None:
        body = {"input": {"input": _texts(number), "dimensions": DIMENSIONS}}
        ids[number] = (await request_json(first, jobs, body))["id"]

    async def read_back(number: int) -> None:
        job = await request_json(first, f"{jobs}/{ids[number]}")
        counts[job["status"]] += 1
        counts["bytes"] += len(orjson.dumps(job["output"]))
        vectors = [each["embedding"] for each in (job["output"] or {}).get("data", [])]
        counts["wrong"] += vectors != [text.embedding(each, DIMENSIONS) for each in _texts(number)]

    peak_memory = 0.0
    async with asyncio.TaskGroup() as tasks:
        submitting = tasks.create_task(for_each(range(count), submit, CLIENTS))
        while not submitting.done() or await has_work(second, api):
            try:
                await request_json(second, jobs, {"input": {"prompt": "?", "max_tokens": 1}})
                counts["accepted"] += 1
            except aiohttp.ClientResponseError:
                counts["rejected"] += 1
            peak_memory = max(peak_memory, await store.fleet.memory_in_use())
            await asyncio.sleep(0.1)
    await for_each(range(count), read_back, CLIENTS)
    name = f"Simulated, {count} embedding jobs through a Redis of {MAX_MEMORY_BYTES >> 20} MB"
    return [
        Figure(
            f"{name}: results relative to maxmemory",
            counts["bytes"] / MAX_MEMORY_BYTES,
            TIMES,
            minimum=10,
        ),
        Figure.exactly(f"{name}: expired or failed", count - counts["succeeded"], 0),
        Figure.exactly(f"{name}: read back wrong", counts["wrong"], 0),
        Figure(f"{name}: a second key's jobs accepted", counts["accepted"], minimum=1),
        Figure.exactly(f"{name}: a second key's jobs rejected", counts["rejected"], 0),
        Figure(f"{name}: peak memory in use", peak_memory, PERCENT),
    ]


async def ended_jobs(stack: Stack, seconds: int = 60) -> list[Figure]:
    """Run jobs for a minute, and add up Redis's keys once the jobs have moved to storage."""
    await stack.redis()
    key = await stack.key("first")
    _, api = await stack.api(model=(MODEL,))
    await stack.worker(await stack.simulator(Shape()))
    store = await stack.enter_async_context(Store(stack.redis_url))
    redis, count = store.connection.redis, JOBS_PER_SECOND * seconds

    async def memory() -> int:
        sizes = [await redis.memory_usage(name, samples=0) async for name in redis.scan_iter()]
        return sum(size or 0 for size in sizes)

    async def run(http: aiohttp.ClientSession, number: int) -> Json:
        await asyncio.sleep(number / JOBS_PER_SECOND)
        body = {"input": {"messages": [{"role": "user", "content": f"Question {number}"}]}}
        return await request_json(http, f"{api}/v1/jobs?wait=60", body)

    before = await memory()
    async with session(key) as http:
        jobs = await asyncio.gather(*(run(http, number) for number in range(count)))
    while await redis.exists(keys.ENDED()):  # noqa: ASYNC110
        await asyncio.sleep(1)
    per_job = (await memory() - before) / count
    failed = sum(job["status"] != "succeeded" for job in jobs)
    name = f"Simulated, {JOBS_PER_SECOND} jobs a second for {seconds} s"
    day = per_job * JOBS_PER_SECOND * SECONDS_PER_DAY / (2 << 30)
    return [
        Figure.exactly(f"{name}: not succeeded", failed, 0),
        Figure(f"{name}: bytes in Redis per ended job", per_job, maximum=MAX_BYTES_PER_JOB),
        Figure(f"{name}: a day of jobs, relative to 2 GB", day, PERCENT),
    ]
