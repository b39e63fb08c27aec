"""`stoker up`: runs Redis, vLLM, the API and the workers on one machine."""

import asyncio
import logging
import socket
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack, suppress

import httpx

from api.main import listen, refuse_exposure
from cli import children
from cli.children import Child
from cli.engines.layout import Layout
from cli.gpu_workers import started_workers
from cli.local_redis import local_redis, redis_server
from cli.signals import call_on_stop_signals
from cli.welcome import welcome_message
from cli.worker import refuse_engine_flags
from shared.errors import UnavailableError
from shared.settings import (
    ApiSettings,
    ServingSettings,
    UpSettings,
    WorkerBaseSettings,
    WorkerSettings,
)
from shared.store.partitions import Partitions
from stoker.safe_text import printable
from stoker.wire.fleet import WorkerStatus

log = logging.getLogger(__name__)


async def run_everything(settings: UpSettings, vllm_args: Sequence[str]) -> None:
    # Check the flags, the port and Redis's installation before the long wait for vLLM.
    if settings.engine:
        refuse_engine_flags(settings, vllm_args)
    listen(settings).close()
    if not settings.redis:
        redis_server()
    layout = None if settings.engine else Layout.plan(settings, vllm_args)

    supervisor = _Supervisor(settings)
    call_on_stop_signals(supervisor.interrupt)
    async with supervisor.stack, asyncio.TaskGroup() as tasks:
        running = tasks.create_task(supervisor.run(layout))
        await supervisor.interrupted.wait()
        running.cancel()
        log.info("Stopping. Unfinished jobs will resume at the next start.")
    log.info("Everything has stopped.")


class _Supervisor:
    def __init__(self, settings: UpSettings) -> None:
        self.stack = AsyncExitStack()  # Stops the workers first, and Redis last.
        self._settings = settings
        self._children: list[Child] = []
        self._workers: list[Child] = []
        self.interrupted = asyncio.Event()

    def interrupt(self) -> None:
        if self.interrupted.is_set():
            for worker in self._workers:
                worker.process.terminate()  # A second SIGTERM requeues its jobs at once.
        self.interrupted.set()

    async def run(self, layout: Layout | None) -> None:
        """Start the children, and then restart any that dies.

        A child that dies during startup is misconfigured, so that stops the command instead.
        """
        async with asyncio.TaskGroup() as tasks:
            checking = tasks.create_task(self._raise_if_any_exits())
            await self._start(layout)
            checking.cancel()
            for child in self._children:
                tasks.create_task(child.keep_alive())

    async def _raise_if_any_exits(self) -> None:
        while True:
            for child in self._children:
                child.check()
            await asyncio.sleep(children.POLL)

    async def _start(self, layout: Layout | None) -> None:
        settings = self._settings
        if not (redis := settings.redis):
            log.info("Starting Redis, with its data in %s.", settings.data_dir)
            starting = local_redis(settings.data_dir, settings.redis_memory)
            server, redis = await self.stack.enter_async_context(starting)
            self._children.append(server)

        async with Partitions(redis) as partitions:
            await refuse_exposure(settings, partitions)

        api = children.stoker("api", _api_settings(settings, redis, layout))
        self._children.append(await self.stack.enter_async_context(api))

        worker_fields = settings.model_dump(include=set(WorkerBaseSettings.model_fields))
        worker = WorkerSettings(**worker_fields, redis=redis)
        if layout:
            self._workers += self.stack.enter_context(started_workers(layout, worker))
        for engine in settings.engine:
            own_settings = worker.model_copy(update={"engine": engine})
            self._workers.append(
                children.stoker("worker", own_settings, patience=settings.grace + 10)
            )
        self._children += self._workers
        self.stack.push_async_callback(self._stop_workers)

        # A running engine may be down on purpose, so the command waits only for those it starts.
        loading = {each.process.pid for each in self._workers if layout}
        url = _local_url(settings)
        models, has_keys = await _until_ready(url, redis, loading)
        welcome = welcome_message(url, models, settings.default_model, has_keys=has_keys)
        print(printable(welcome), flush=True)

    async def _stop_workers(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self._workers))


def _api_settings(settings: UpSettings, redis: str, layout: Layout | None) -> ApiSettings:
    fields = settings.model_dump(include=set(ServingSettings.model_fields))
    fields["storage"] = settings.storage or str(settings.data_dir / "storage")
    fields["grace"] = 0  # The workers stop first, so no request could still finish.
    if not layout:
        return ApiSettings(**fields, redis=redis)
    # Declare the models, so that jobs are accepted while they load even if Redis knows others.
    names = tuple(name for model in layout.models for name in model.served_names)
    fields["default_model"] = settings.default_model or names[0]
    return ApiSettings(**fields, redis=redis, model=names)


def _local_url(settings: UpSettings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"http://{f'[{host}]' if ':' in host else host}:{settings.port}"


async def _until_ready(url: str, redis: str, pids: set[int]) -> tuple[list[str], bool]:
    """Wait for the API, for any worker, and for this host's workers with these process ids.

    Returns the models that are served, and whether there are API keys.
    """
    ready: dict[str, WorkerStatus] = {}
    async with (
        httpx.AsyncClient(base_url=url, trust_env=False) as api,
        Partitions(redis) as partitions,
    ):
        while True:
            with suppress(httpx.HTTPError, UnavailableError):
                await api.get("/health")
                ready |= {
                    each.id: each for each in await partitions.fleet.workers() if each.ready_models
                }
                own = {
                    each.pid: each for each in ready.values() if each.host == socket.gethostname()
                }
                if ready and pids <= set(own):
                    workers = [own[pid] for pid in sorted(pids)] or ready.values()
                    return _served_models(workers), bool(await partitions.owners.api_keys())
            await asyncio.sleep(0.2)


def _served_models(workers: Collection[WorkerStatus]) -> list[str]:
    """The models that are loaded, and those on demand that have not failed to load."""
    failed = {name for each in workers for name in each.load_errors}
    names = (
        name
        for each in workers
        for name in each.offered_models or each.models
        if name in each.models or name not in failed
    )
    return list(dict.fromkeys(names))
