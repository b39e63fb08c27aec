"""Builds a worker from its parts, and runs it until it is told to stop."""

import asyncio
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial

from shared import spans
from shared.errors import StoreError, UnavailableError
from shared.logs import RateLimitedLog
from shared.settings import WorkerSettings
from shared.store import Store, config_warnings
from shared.store.partitions import Partitions
from worker.admission.controller import AdmissionController
from worker.attempt import AttemptDeps
from worker.bottleneck_monitor import BottleneckMonitor
from worker.engine.breaker import CircuitBreaker
from worker.engine.client import Engine
from worker.engine.monitor import Monitor
from worker.heartbeat import Heartbeat
from worker.idle_exit import stop_when_idle
from worker.loop import SHUTDOWN_SECONDS, WorkerLoop
from worker.publisher import Publisher
from worker.resume.resumer import Resumer
from worker.swapping.engines import OwnEngines
from worker.swapping.state import SwapState
from worker.swapping.swapper import Swapper
from worker.tokenizer_service import TokenizerService
from worker.watchdog import Watchdog

log = logging.getLogger(__name__)

RESTART_DELAY_SECONDS = 1.0


async def work(settings: WorkerSettings, own_engines: OwnEngines | None = None) -> None:
    """Run jobs on `own_engines`, or else on the engine of --engine."""
    with spans.exporting("stoker-worker") as tracer:
        await _work(settings, own_engines, tracer)


async def _work(
    settings: WorkerSettings, own_engines: OwnEngines | None, tracer: spans.Tracer | None
) -> None:
    worker_id = f"{socket.gethostname()}-{secrets.token_hex(3)}"
    engine, swap = Engine(settings.engine, settings.engine_key), SwapState()
    async with Partitions(settings.redis) as partitions, aclosing(engine):
        admission = AdmissionController(settings.max_running, settings.reading_speed)
        monitor = Monitor(engine, admission)
        breaker = CircuitBreaker(engine, monitor, settings.hang_timeout)
        publisher = Publisher()
        resumer = Resumer(partitions, engine)
        deps = AttemptDeps(engine, monitor, breaker, publisher, resumer, tracer)
        worker = WorkerLoop(worker_id, partitions, deps, admission, settings.grace)
        watchdog = Watchdog(engine, monitor, worker, settings.hang_timeout)
        bottleneck_monitor = BottleneckMonitor(partitions.fleet, worker, monitor, admission, swap)
        heartbeat = Heartbeat(
            partitions, worker, monitor, admission, bottleneck_monitor, engine, swap
        )
        watch_idle = partial(
            stop_when_idle, partitions.fleet, worker, monitor, swap, settings.exit_when_idle
        )
        is_redis_reachable = await partitions.check()
        log.info("This is worker %s.", worker_id)

        async with AsyncExitStack() as cleanup:
            cleanup.push_async_callback(_leave_fleet, partitions, worker_id)
            cleanup.enter_context(
                partitions.listen_on_each(lambda each: each.claims.on_lost(worker_id, worker.abort))
            )
            subscribed_models: set[str] = set()

            def on_engine_change() -> None:
                for model in set(monitor.models) - subscribed_models:
                    subscribed_models.add(model)
                    cleanup.enter_context(partitions.on_work(model, worker_id, worker.note_new_job))
                heartbeat.hurry_if_changed()
                worker.wake()

            async with asyncio.TaskGroup() as tasks:
                coroutines = [
                    partitions.run(),
                    partitions.run_on_each(partial(_serve_partition, worker_id, deps)),
                    monitor.run(on_engine_change),
                    breaker.run(on_engine_change),
                    heartbeat.run(is_redis_reachable),
                    watchdog.run(),
                    _restart_on_store_error("Diagnosing", bottleneck_monitor.run),
                    _restart_on_store_error("Looking for queued work", watch_idle),
                ]
                if own_engines:
                    swapper = Swapper(
                        partitions,
                        own_engines,
                        worker,
                        monitor,
                        admission,
                        swap,
                        settings.hang_timeout,
                        on_change=heartbeat.hurry_if_changed,
                    )
                    coroutines.append(swapper.run())
                background_tasks = [tasks.create_task(each) for each in coroutines]
                await worker.run()
                for task in background_tasks:
                    task.cancel()
    log.info("Stopped.")


async def _serve_partition(worker_id: str, deps: AttemptDeps, store: Store) -> None:
    watch_redis = partial(config_warnings.watch, store.connection)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_restart_on_store_error("Subscribing", store.pubsub.run))
        tasks.create_task(_restart_on_store_error("Checking Redis", watch_redis))
        tasks.create_task(deps.publisher.run(store))
        tasks.create_task(TokenizerService(store.tokenizer_calls, deps.engine).run(worker_id))


async def _restart_on_store_error(activity: str, run: Callable[[], Awaitable[None]]) -> None:
    """Run a background task, and start it again whenever Redis rejects one of its commands."""
    errors = RateLimitedLog(log, activity)
    while True:
        try:
            return await run()
        except StoreError as error:
            errors.error(error)
        await asyncio.sleep(RESTART_DELAY_SECONDS)


async def _leave_fleet(partitions: Partitions, worker_id: str) -> None:
    """Deregister the worker, and requeue the jobs that it still holds."""
    try:
        # In an outage, which the heartbeat has logged, the lease expires to the same effect.
        with suppress(UnavailableError, TimeoutError):
            async with asyncio.timeout(SHUTDOWN_SECONDS):
                await partitions.ask_available(lambda store: store.leases.remove_worker(worker_id))
    except StoreError as error:
        log.error("Leaving the fleet failed. %s", error)
