"""Writes the HTTP reply to a request, whole or streamed, and breaks it as a fault demands."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

import orjson
from aiohttp import web

from bench.simulator.faults import Fault
from bench.simulator.scheduler import Stats
from bench.simulator.step_loop import Token
from bench.simulator.wire import Exchange, RejectedError
from shared import Json


async def whole(
    request: web.Request,
    exchange: Exchange,
    tokens: AsyncGenerator[Token],
    fault: Fault | None,
    stats: Stats,
) -> web.StreamResponse:
    async with aclosing(tokens):
        async for _ in tokens:
            pass
    stats.aborts += bool(fault and fault.kind == "abort")
    # An embedding has no finish reason, so its abort is an error.
    if fault and fault.kind == "abort" and not exchange.length:
        raise fault_error(fault)
    if not fault or fault.kind in ("abort", "fragment"):
        return json_reply(exchange.response("abort" if fault and fault.kind == "abort" else None))
    if fault.kind == "error":
        raise fault_error(fault)
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    await response.prepare(request)
    await response.write(orjson.dumps(exchange.response())[:100])
    return cut(request) if fault.kind == "cut" else response


async def stream(
    request: web.Request,
    exchange: Exchange,
    tokens: AsyncGenerator[Token],
    fault: Fault | None,
    stats: Stats,
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
    await response.prepare(request)
    kind = fault.kind if fault else None

    async def send(*chunks: Json, last_frames: bytes = b"") -> None:
        data = b"".join(map(exchange.frame, chunks)) + last_frames
        if kind != "fragment":
            return await response.write(data)
        for start in range(0, len(data), 3):
            await response.write(data[start : start + 3])
            await asyncio.sleep(0)
        return None

    opening, sent = exchange.opening_chunks(), 0
    async with aclosing(tokens):
        async for index, position in tokens:
            if fault and kind != "fragment" and sent == fault.after_tokens:
                break
            await send(*opening, exchange.chunk(index, position))
            opening, sent = [], sent + 1
    if kind == "cut":
        return cut(request)
    if fault and kind == "error":
        error = fault_error(fault).body["error"]
        await send(*exchange.error_chunks(error), last_frames=exchange.last_frames)
    elif kind != "truncate":
        stats.aborts += kind == "abort"
        await send(
            *(exchange.abort_chunks() if kind == "abort" else ()),
            *exchange.closing_chunks(),
            last_frames=exchange.last_frames,
        )
    return response


def json_reply(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


def garbage(fault: Fault, *, streamed: bool) -> web.Response:
    if not streamed:
        return web.Response(text=fault.body, content_type="application/json")
    events = f"data: {fault.body}\n\ndata: [DONE]\n\n"
    return web.Response(text=events, content_type="text/event-stream")


def fault_error(fault: Fault) -> RejectedError:
    return RejectedError(fault.status, f"A simulated {fault.status}.")


def cut(request: web.Request) -> web.Response:
    if request.transport:
        request.transport.close()
    return web.Response()
