"""Tiny requests that a working engine answers. They show whether a failure was the engine's."""

import asyncio
from dataclasses import dataclass

import orjson

from shared.endpoints import ADAPTERS
from shared.models.job import Request
from shared.models.outcome import Outcome
from stoker.wire.endpoint import Endpoint
from worker.engine.client import Engine

# The `user` of every probe, which tells a probe from a job in a proxy's or vLLM's log.
PROBE_USER = "stoker-probe"


@dataclass(frozen=True, slots=True)
class Route:
    """An endpoint, streamed or not. A proxy can break streams and leave whole replies intact."""

    endpoint: Endpoint
    stream: bool = False


# Every model that Stoker can serve answers at least one of these.
_BASIC_ENDPOINTS = (
    Endpoint.COMPLETIONS,
    Endpoint.CHAT,
    Endpoint.EMBEDDINGS,
    Endpoint.RERANK,
    Endpoint.CLASSIFY,
    Endpoint.POOLING,
    Endpoint.TRANSCRIPTIONS,
)


async def probe(engine: Engine, model: str, route: Route) -> Outcome:
    body = {**ADAPTERS[route.endpoint].probe, "model": model, "user": PROBE_USER}
    if route.stream:
        body["stream"] = True
    return await engine.answer(Request(route.endpoint, route.stream, orjson.dumps(body)))


async def probe_basic_routes(engine: Engine, model: str) -> list[Outcome]:
    """Probe a route for each kind of model, since vLLM does not say which kind it serves."""
    async with asyncio.TaskGroup() as tasks:
        probes = [tasks.create_task(probe(engine, model, Route(each))) for each in _BASIC_ENDPOINTS]
    return [each.result() for each in probes]
