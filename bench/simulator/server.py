"""The simulator's HTTP server: vLLM's routes, and the faults that affect the whole engine."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import NoReturn

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from bench.simulator import inspection, replies
from bench.simulator.event_routes import exchange_for
from bench.simulator.faults import Faults
from bench.simulator.metrics import metrics_page
from bench.simulator.scheduler import Scheduler, Shape
from bench.simulator.step_loop import StepLoop
from bench.simulator.wire import RejectedError
from stoker.wire.endpoint import Endpoint
from worker.engine.probes import PROBE_USER

MODEL = "simulated"
MAX_MODEL_LEN = 1_000_000
IDLE_CONNECTION_SECONDS = 5
RESTART_SECONDS = 1
_ROUTES = (
    Endpoint.CHAT,
    Endpoint.COMPLETIONS,
    Endpoint.EMBEDDINGS,
    Endpoint.MESSAGES,
    Endpoint.RESPONSES,
)


def adapter_names(count: int) -> list[str]:
    return [f"adapter-{number}" for number in range(1, count + 1)]


class Simulator:
    def __init__(self, shape: Shape, models: tuple[str, ...] = (MODEL,)) -> None:
        self.models = list(models)
        self.adapters = adapter_names(shape.adapters)
        self.scheduler = Scheduler(shape)
        self.max_model_len = MAX_MODEL_LEN
        self.version = "0.32.0"  # of the vLLM that the simulator imitates
        self.faults = Faults()
        self.key: str | None = None  # as with --api-key
        self.received: deque[bytes] = deque(maxlen=1_000)  # request bodies, except probes
        self.last_headers: Mapping[str, str] = {}  # of the last of those requests
        self.probes = 0
        self.crashes = 0
        self.extra_routes: list[web.RouteDef] = []
        self._open: set[asyncio.Transport] = set()
        self._steps = StepLoop(self.scheduler, lambda: self.faults, self._crash)
        self._site: web.TCPSite | None = None
        self._is_closing = False

    @asynccontextmanager
    async def serving(self, port: int) -> AsyncIterator[str]:
        """Serve, and yield the URL. Leaving the block cuts every connection, as a crash would."""
        app = web.Application(middlewares=[self._error_responses], client_max_size=2**30)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/version", self._version)
        app.router.add_put("/faults", self._set_faults)
        for endpoint in _ROUTES:
            app.router.add_post(endpoint, self._answer)
        app.add_routes(self.extra_routes)
        inspection.add_routes(app, self.max_model_len)
        runner = web.AppRunner(
            app,
            access_log=None,
            handler_cancellation=True,  # Closing the socket aborts the request.
            keepalive_timeout=IDLE_CONNECTION_SECONDS,
            shutdown_timeout=0.01,
        )
        await runner.setup()
        self._is_closing = False
        self._site = web.TCPSite(runner, "127.0.0.1", port, backlog=8_192)
        await self._site.start()
        stepping = asyncio.create_task(self._steps.run())
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            stepping.cancel()
            await runner.cleanup()

    async def close_port(self) -> None:
        """Refuse new requests but keep running ones open, as vLLM can after SIGTERM."""
        assert self._site
        self._is_closing = True
        await self._site.stop()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        fields = orjson.loads(body)
        if request.path == Endpoint.RESPONSES and "stop" in fields:
            return replies.json_reply(inspection.defaults(fields, self.max_model_len))
        if is_probe := fields.get("user") == PROBE_USER:
            self.probes += 1
        else:
            self.received.append(body)
            self.last_headers = request.headers
        fault = self.faults.next_fault(is_probe=is_probe)
        if fault and fault.kind == "garbage":
            return replies.garbage(fault, streamed=bool(fields.get("stream")))
        if fault and fault.kind == "drop":
            return replies.cut(request)
        if fault and fault.kind == "status":
            raise replies.fault_error(fault)
        models = self.models + self.adapters
        exchange = exchange_for(Endpoint(request.path), fields, models, self.max_model_len)
        if self._steps.sequence_count + len(exchange.prompts) > (
            self.faults.max_queued or math.inf
        ):
            raise RejectedError(503, "The engine is busy.")
        for sequence in exchange.sequences:
            sequence.adapter = exchange.model if exchange.model in self.adapters else None
        reply = replies.stream if exchange.stream else replies.whole
        if not (transport := request.transport):
            return replies.cut(request)
        self._open.add(transport)
        try:
            tokens = self._steps.generate(exchange)
            return await reply(request, exchange, tokens, fault, self.scheduler.stats)
        finally:
            self._open.remove(transport)

    def _crash(self) -> NoReturn:
        self.crashes += 1
        self.faults.loading = True
        for transport in self._open:
            transport.abort()
        asyncio.get_running_loop().call_later(
            RESTART_SECONDS, setattr, self.faults, "loading", False
        )
        raise ConnectionResetError

    @web.middleware
    async def _error_responses(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._is_closing:  # The request came on a keep-alive connection.
            return replies.cut(request)
        try:
            if self.faults.loading and request.path != "/faults":
                raise RejectedError(503, "The model is loading.")
            guarded = self.key and request.path.startswith("/v1")
            if guarded and request.headers.get("Authorization") != f"Bearer {self.key}":
                return replies.json_reply({"error": "Unauthorized"}, 401)
            return await handler(request)
        except RejectedError as rejection:
            return replies.json_reply(rejection.body, rejection.status)
        except web.HTTPNotFound:
            return replies.json_reply({"detail": "Not Found"}, 404)
        except ConnectionResetError:
            return replies.cut(request)

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response()

    async def _version(self, _: web.Request) -> web.Response:
        return replies.json_reply({"version": self.version})

    async def _metrics(self, _: web.Request) -> web.Response:
        shape, stats = self.scheduler.shape, self.scheduler.stats
        page = metrics_page(self.models[0], shape, stats, is_asleep=self.faults.asleep)
        return web.Response(text="" if self.faults.no_load_metrics else page)

    async def _models(self, _: web.Request) -> web.Response:
        card = {"object": "model", "root": self.models[0], "max_model_len": self.max_model_len}
        cards = [{"id": name, **card} for name in self.models]
        adapter = {"object": "model", "parent": self.models[0], "max_model_len": None}
        cards += ({"id": name, "root": name, **adapter} for name in self.adapters)
        return replies.json_reply({"object": "list", "data": cards})

    async def _set_faults(self, request: web.Request) -> web.Response:
        try:
            self.faults = self.faults.replaced_by(await request.read())
        except ValueError as error:
            raise RejectedError(400, str(error)) from error
        return replies.json_reply(self.faults.model_dump())
