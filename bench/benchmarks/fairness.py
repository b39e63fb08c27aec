"""Whether two API keys share an engine evenly when the first has a long queue."""

import asyncio

import aiohttp

from bench.client import for_each, request_json, session
from bench.figures import PERCENT, Figure
from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL
from bench.stack import Stack
from shared import Json

SHAPE = Shape(slots=16, step_seconds=0.02)
SECOND_KEY_JOBS = 1_000


class _Owner:
    """The client of one API key."""

    def __init__(self, http: aiohttp.ClientSession, api: str) -> None:
        self._http = http
        self._jobs = f"{api}/v1/jobs"

    async def submit(self, wait: int = 0) -> Json:
        body = {"input": {"model": MODEL, "prompt": "?", "max_tokens": 10}}
        return await request_json(self._http, f"{self._jobs}?wait={wait}", body)

    async def queue(self, count: int) -> None:
        await for_each(range(count), lambda _: self.submit(), concurrency=16)

    async def page(self, status: str, after: str = "") -> Json:
        url = f"{self._jobs}?status={status}&limit=100&after={after}"
        return await request_json(self._http, url)

    async def starts(self) -> set[tuple[float, str]]:
        """Return the start time and id of each job that has started."""
        found: set[tuple[float, str]] = set()
        for status in ("running", "succeeded"):
            after = ""
            while jobs := (await self.page(status, after))["data"]:
                found |= {(job["started_at"], job["id"]) for job in jobs if job["started_at"]}
                after = jobs[-1]["id"]
        return found


async def fairness(stack: Stack, queued: int = 100_000) -> list[Figure]:
    await stack.redis()
    keys = await stack.key("first"), await stack.key("second")
    _, api = await stack.api()
    async with session(keys[0]) as http_1, session(keys[1]) as http_2:
        first, second = _Owner(http_1, api), _Owner(http_2, api)
        await first.queue(queued)
        await stack.worker(await stack.simulator(SHAPE))
        # Wait until more than a page of jobs has ended, so that the worker is in its steady state.
        while not (await first.page("succeeded"))["has_more"]:  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        new_job = await second.submit(wait=60)
        await second.queue(SECOND_KEY_JOBS)
        while (await second.page("queued"))["data"]:  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        first_starts = [at for at, _ in await first.starts()]
        second_starts = sorted(at for at, id in await second.starts() if id != new_job["id"])
    # Jobs that start in the same claim as the second key's first job count as ahead of it.
    ahead = sum(new_job["created_at"] <= at <= new_job["started_at"] for at in first_starts)
    share = len(second_starts) / (
        len(second_starts) + sum(second_starts[0] <= at <= second_starts[-1] for at in first_starts)
    )
    name = f"Simulated, behind another key's {queued:,} jobs"
    return [
        Figure(f"{name}: jobs that start ahead of a new key's first", ahead, maximum=5),
        Figure(f"{name}: the new key's share of starts", share, PERCENT, 0.45, 0.55),
    ]
