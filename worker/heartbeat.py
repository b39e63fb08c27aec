"""Renews the worker's lease, and reports the worker's status with each renewal."""

import asyncio
import logging
import os
import socket
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from shared.errors import FatalError, StoreError, UnavailableError
from shared.logs import RateLimitedLog
from shared.store import Store
from shared.store.claims import HEARTBEAT_INTERVAL
from shared.store.errors import NewerFormatError
from shared.store.leases import CacheReport
from shared.store.partitions import Partitions
from shared.version import VERSION
from shared.waiting import RETRY_DELAY, wait_at_most
from stoker.wire.fleet import WorkerState, WorkerStatus
from worker.admission.controller import AdmissionController
from worker.bottleneck_monitor import BottleneckMonitor
from worker.engine.client import Engine
from worker.engine.monitor import Monitor
from worker.loop import WorkerLoop
from worker.swapping.state import SwapState

log = logging.getLogger(__name__)


@dataclass
class Heartbeat:
    _partitions: Partitions
    _worker: WorkerLoop
    _monitor: Monitor
    _admission: AdmissionController
    _bottleneck_monitor: BottleneckMonitor
    _engine: Engine
    _swap: SwapState
    _reported: object = None  # `_routing_state` at the last heartbeat
    _status_changed: asyncio.Event = field(default_factory=asyncio.Event)
    _due: list[asyncio.Event] = field(default_factory=list)  # one for each partition
    _last_status: WorkerStatus = field(init=False)

    def hurry_if_changed(self) -> None:
        """Send the next heartbeat at once if the worker's state or models have changed."""
        if self._reported != self._routing_state():
            self._status_changed.set()

    async def run(self, reachable: bool) -> None:
        """`reachable` says whether Redis answered at startup, so an outage is logged only once."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._partitions.run_on_each(partial(self._keep_lease, reachable)))
            while True:
                self._status_changed.clear()
                self._last_status = self._status(time.monotonic())
                self._reported = self._routing_state()
                for due in self._due:
                    due.set()
                await wait_at_most(HEARTBEAT_INTERVAL, self._status_changed)

    async def _keep_lease(self, reachable: bool, store: Store) -> None:
        """The worker has a lease in each partition, and one that is down delays no other."""
        errors = RateLimitedLog(log, "A heartbeat")
        self._due.append(due := asyncio.Event())
        while True:
            due.clear()
            try:
                await self._beat(store)
                if not reachable:
                    log.info("Redis is reachable again.")
                reachable = True
            except StoreError as error:
                errors.error(error)
                reachable = True
            except NewerFormatError as error:
                raise FatalError(str(error)) from error
            except UnavailableError as error:
                if reachable:
                    log.warning("%s", error)
                reachable = False
            await (due.wait() if reachable else wait_at_most(RETRY_DELAY, due))

    async def _beat(self, store: Store) -> None:
        status, cards, stats = self._last_status, self._monitor.cards, self._monitor.stats
        held = [each for each in self._worker.claims if self._partitions.of(each.job_id) is store]
        # The cache's hits are counted in one partition, since the totals of all are added up.
        tokens = (0, 0) if store.partition else (round(stats.hit_tokens), round(stats.miss_tokens))
        outputs = self._worker.take_output_reports(held)
        reply = await store.leases.heartbeat(status, cards, held, self._cache(), tokens, outputs)
        for lost in reply.lost:
            self._worker.abort(lost)
        is_first_up = store is self._partitions.available[0]
        if is_first_up and reply.is_drained not in (None, self._worker.is_drained):
            self._worker.is_drained = bool(reply.is_drained)
            log.info("An admin has %s this worker.", "drained" if reply.is_drained else "resumed")
            self._worker.wake()
            self.hurry_if_changed()
        # Requeue the jobs of dead workers. The APIs do so too, but may have died with a worker.
        await store.leases.reap()

    def _status(self, now: float) -> WorkerStatus:
        metrics, diagnosis = self._monitor.metrics, self._bottleneck_monitor.diagnosis
        jobs = Counter(each.claim.model for each in self._worker.attempts.values())
        throughput, is_saturated = self._worker.throughput, diagnosis.bottleneck.is_saturation
        throughput.observe(jobs, is_saturated, now)
        swap, models = self._swap, self._monitor.models
        return WorkerStatus(
            id=self._worker.id,
            models=[] if swap.is_swapping else models,
            offered_models=swap.offered,
            loading_models=swap.loading,
            load_errors=swap.load_errors,
            swaps=swap.swaps,
            state=self._state(),
            running=self._admission.in_flight,
            limit=self._admission.limit,
            ceiling=self._admission.ceiling(now),
            kv_usage=metrics.kv_usage if metrics else None,
            cache_hit_rate=self._monitor.stats.cache_hit_rate,
            speed=throughput.speeds([*models, *swap.offered], self._monitor.stats, now),
            host=socket.gethostname(),
            pid=os.getpid(),
            gpus=list(swap.gpus),
            engine=self._engine.address,
            version=VERSION,
            drained=self._worker.is_drained,
            engine_version=self._monitor.version,
            bottleneck=diagnosis.bottleneck,
            diagnosis=diagnosis.sentence,
        )

    def _cache(self) -> CacheReport | None:
        if not (metrics := self._monitor.metrics) or not metrics.prefix_cache_tokens:
            return None
        computed = metrics.prompt_tokens - metrics.cached_tokens + metrics.generation_tokens
        nanoseconds = self._admission.prompt_token_seconds * 1e9
        return CacheReport(metrics.prefix_cache_tokens, round(computed), round(nanoseconds))

    def _state(self) -> WorkerState:
        if self._worker.is_stopping or self._worker.is_drained:
            return WorkerState.DRAINING
        is_ready = self._monitor.ready and not self._swap.loading
        return WorkerState.READY if is_ready else WorkerState.WAITING

    def _routing_state(self) -> object:
        return self._state(), self._monitor.models, self._swap.loading, self._swap.load_errors
