"""Diagnoses the worker's bottleneck once a second, and smooths the result against flicker."""

import asyncio
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field

from shared.errors import UnavailableError
from shared.store.partitions.fleet_view import FleetView
from worker import bottleneck_rules as rules
from worker.admission.controller import AdmissionController
from worker.bottleneck_rules import Diagnosis, Signals
from worker.engine.monitor import Monitor
from worker.loop import WorkerLoop
from worker.swapping.state import SwapState

INTERVAL_SECONDS = 1.0
# The worker reports the most common of this many recent diagnoses, or the newest in a tie.
RECENT_DIAGNOSES = 5
# A worker is short of CPU if it uses this share of one core, which is all that Python can use.
BUSY_CORE_SHARE = 0.85
# A worker is also short of CPU if sleeps of this length take twice as long, as on a shared core.
TEST_SLEEP_SECONDS = 0.05


@dataclass
class BottleneckMonitor:
    _fleet: FleetView
    _worker: WorkerLoop
    _monitor: Monitor
    _admission: AdmissionController
    _swap: SwapState
    _recent: deque[Diagnosis] = field(default_factory=lambda: deque(maxlen=RECENT_DIAGNOSES))

    @property
    def diagnosis(self) -> Diagnosis:
        if self._worker.is_stopping:
            return rules.STOPPING
        if self._worker.is_drained:
            return rules.DRAINED
        if self._swap.is_swapping:
            loading = rules.SWAPPING if self._swap.swaps else rules.FIRST_LOAD
            return loading.format(model=self._swap.loading[0])
        if self._monitor.is_hung:
            return rules.HUNG
        if not self._monitor.is_up:
            return rules.DOWN.format(reason=self._monitor.down_reason)
        if self._monitor.is_asleep:
            return rules.ASLEEP
        if self._monitor.failure:
            return rules.FAILING.format(failure=self._monitor.failure)
        votes = Counter(each.bottleneck for each in self._recent)
        return max(self._recent, key=lambda each: votes[each.bottleneck], default=rules.NEW)

    async def run(self) -> None:
        while True:
            is_short_of_cpu = await _is_short_of_cpu(INTERVAL_SECONDS)
            if not self._monitor.ready:
                self._recent.clear()
                continue
            with suppress(UnavailableError):  # The heartbeat logs an outage of Redis.
                backlog = await self._fleet.backlog(self._monitor.models)
                signals = Signals(
                    in_flight=self._admission.in_flight,
                    throttle_reason=self._admission.throttle_reason(now := time.monotonic()),
                    backlog=backlog,
                    is_short_of_cpu=is_short_of_cpu,
                    is_quarantining=self._worker.is_quarantining,
                    has_waiting_loras=self._worker.lora_turns.has_waiting,
                    waiting_models=self._swap.waiting,
                    is_lingering=self._swap.is_lingering,
                )
                self._recent.appendleft(rules.diagnose(signals, self._monitor.stats, now))


async def _is_short_of_cpu(seconds: float) -> bool:
    """Measure this thread's CPU use, and how late its timers are, for the next `seconds`."""
    began_at, cpu_before, sleeps = time.monotonic(), time.thread_time(), 0
    while (elapsed := time.monotonic() - began_at) < seconds:
        await asyncio.sleep(TEST_SLEEP_SECONDS)
        sleeps += 1
    is_busy = time.thread_time() - cpu_before > BUSY_CORE_SHARE * elapsed
    return is_busy or elapsed > 2 * sleeps * TEST_SLEEP_SECONDS
