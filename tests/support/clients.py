"""Clients of the API, sample requests, and functions that wait for a condition."""

import asyncio
import base64
import json
import ssl
import sys
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import httpx
from websockets.asyncio.client import connect

from bench import subscriptions
from bench.client import session
from bench.polling import until
from bench.simulator.server import MODEL

CHECKOUT = Path(__file__).parents[2]
STOKER = str(Path(sys.executable).with_name("stoker"))
# A `max_tokens` so large that the job runs until the test stops it.
ENDLESS = 500_000
# A worker cannot continue a cut answer from its text if the request has a penalty.
PENALTY = {"presence_penalty": 1}
# The tests use plain HTTP. By default, httpx would load the CA bundle for every client.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@asynccontextmanager
async def running(coroutine):
    """Run a coroutine as a task, and cancel the task when the block ends."""
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])


def chat(prompt="Hello", **options):
    """Build a chat request for the simulator's model."""
    return {"model": MODEL, "messages": [{"role": "user", "content": prompt}], **options}


def picture_question(rgb):
    """Build a chat request that asks for the colour of a plain square."""
    ppm = base64.b64encode(b"P6 64 64 255\n" + bytes(rgb) * 64 * 64).decode()
    parts = [
        {"type": "image_url", "image_url": {"url": f"data:image/x-portable-pixmap;base64,{ppm}"}},
        {"type": "text", "text": "What colour is this?"},
    ]
    return {"messages": [{"role": "user", "content": parts}], "max_tokens": 12, "temperature": 0}


def types(events):
    """List the types of the events, with consecutive deltas collapsed into one."""
    names = [event["type"] for event in events]
    return [name for before, name in pairwise([None, *names]) if not name == before == "delta"]


def chunks_of(stream):
    """Parse a complete OpenAI stream, and check that it has only `data:` lines and comments."""
    *lines, done = (line for line in stream.splitlines() if line and line[0] != ":")
    assert done == "data: [DONE]"
    return [json.loads(line.removeprefix("data: ")) for line in lines]


def events_of(stream):
    """Parse a stream of named events, and check that each `event:` line has its event's type."""
    lines = [line for line in stream.split("\n") if line and line[0] != ":"]
    events = [json.loads(line.removeprefix("data: ")) for line in lines[1::2]]
    assert lines[::2] == [f"event: {event['type']}" for event in events]
    return events


@dataclass
class Ran:
    status: int
    out: str
    err: str


async def run(*command, stdin=b"", **options):
    """Run a program until it exits."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*command, **pipes, **options)
    out, err = await process.communicate(stdin)
    return Ran(process.returncode, out.decode(), err.decode())


def descendants(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    children = [int(each) for task in tasks for each in (task / "children").read_text().split()]
    return [each for child in children for each in (child, *descendants(child))]


def is_alive(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


class Api(httpx.AsyncClient):
    """An HTTP client of Stoker's API. After `start`, `child` is the API's process."""

    def __init__(self, url):
        super().__init__(base_url=url, timeout=100, trust_env=False, verify=_NO_CERTIFICATES)
        self.url = url

    @classmethod
    async def start(cls, stack, **settings):
        child, url = await stack.api(**settings)
        api = await stack.enter_async_context(cls(url))
        api.child = child
        return api

    async def holding(self, stack, key):
        """Return another client of the same API that sends the given API key."""
        other = await stack.enter_async_context(Api(self.url))
        other.headers.update({"authorization": f"Bearer {key}"} if key else {})
        other.key = key
        return other

    async def user(self, stack, name, **options):
        """Create an API key, wait until the API requires keys, and return a client with it."""
        user = await self.holding(stack, await stack.key(name, **options))

        async def requires_a_key():
            return (await self.get("/v1/models")).status_code == 401

        await until(requires_a_key)
        return user

    async def submit(self, body, **fields):
        reply = await self.post("/v1/jobs", json={"input": body, **fields})
        assert reply.status_code == 202, reply.text
        return reply.json()

    async def job(self, job):
        return (await self.get(f"/v1/jobs/{job['id']}")).raise_for_status().json()

    async def ended(self, job):
        while job["status"] in ("queued", "running"):
            job = (await self.get(f"/v1/jobs/{job['id']}?wait=60")).raise_for_status().json()
        return job

    async def run(self, body, **fields):
        return await self.ended(await self.submit(body, **fields))

    async def cancel(self, job):
        return (await self.post(f"/v1/jobs/{job['id']}/cancel")).raise_for_status().json()

    @asynccontextmanager
    async def following(self, job, after=0, transport=subscriptions.over_sse):
        async with (
            session() as http,
            aclosing(transport(http, self.url, job["id"], after)) as events,
        ):
            if key := self.headers.get("authorization"):
                http.headers["authorization"] = key
            yield events

    async def events(self, job, after=0, transport=subscriptions.over_sse):
        async with self.following(job, after, transport) as events:
            return [event async for event in events]

    async def status(self):
        return (await self.get("/v1/status")).raise_for_status().json()

    async def until_workers(self, count, state="ready"):
        async def is_reached():
            workers = (await self.status())["workers"]
            return sum(worker["state"] == state for worker in workers) == count

        await until(is_reached)

    async def until_status(self, job, status):
        async def is_reached():
            return (await self.job(job))["status"] == status

        await until(is_reached)

    async def until_statuses(self, *statuses):
        """Wait until the jobs, newest first, have exactly these statuses. Return the jobs."""

        async def is_reached():
            jobs = (await self.get("/v1/jobs")).json()["data"]
            return tuple(job["status"] for job in jobs) == statuses and [jobs]

        return (await until(is_reached))[0]


async def until_limited_by(api, bottleneck, words=""):
    """Wait until a worker reports this bottleneck, and return the worker's diagnosis."""

    async def diagnosis():
        for worker in (await api.status())["workers"]:
            if worker["bottleneck"] == bottleneck and words in worker["diagnosis"]:
                return worker["diagnosis"]
        return await asyncio.sleep(0.1)

    return await until(diagnosis)


async def up_to(events, kind):
    """Read events up to and including the next of this type."""
    seen = [await anext(events)]
    while seen[-1]["type"] != kind:
        seen.append(await anext(events))
    return seen


async def streaming(api, engine, body):
    """Submit a streamed job, and freeze the simulator once the first text has arrived."""
    job = await api.submit(body | {"stream": True})
    async with api.following(job) as events:
        while not (await anext(events)).get("text"):
            pass
    engine.faults.hung = True
    return job


async def assert_hang_ups_cancel(api, engine, stream):
    """Check that a disconnect cancels a proxied request, whether queued or running.

    The worker must have exactly one slot.
    """
    body = chat(stream=stream, max_tokens=ENDLESS)
    async with running(api.post("/v1/chat/completions", json=body)):
        await until(lambda: engine.scheduler.stats.running)
        async with running(api.post("/v1/chat/completions", json=body)):
            await api.until_statuses("queued", "running")
        await api.until_statuses("cancelled", "running")
    await api.until_statuses("cancelled", "cancelled")
    await until(lambda: not engine.scheduler.has_work)
    assert len(engine.received) == 1


class Socket:
    def __init__(self, connection):
        self.connection = connection

    async def send(self, op, **fields):
        await self.connection.send(json.dumps({"op": op, **fields}))

    async def __anext__(self):
        return json.loads(await self.connection.recv())


async def open_socket(stack, api, path="/v1/ws"):
    """Open a WebSocket to the API, with the client's API key and request id if it has them."""
    headers = {
        name: api.headers[name] for name in ("authorization", "x-request-id") if name in api.headers
    }
    opening = connect(api.url.replace("http", "ws") + path, additional_headers=headers, proxy=None)
    return Socket(await stack.enter_async_context(opening))
