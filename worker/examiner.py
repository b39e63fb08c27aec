"""Gathers the signs for a worker's diagnosis, and keeps that from flickering."""

import asyncio
import time
from collections import Counter, deque
from contextlib import suppress

from shared.errors import UnavailableError
from shared.store.fleet import Fleet
from worker import diagnosis
from worker.admission import Admission
from worker.diagnosis import Diagnosis, Signs
from worker.engine.load import Load
from worker.engine.monitor import Monitor
from worker.rate import Rate
from worker.runner import Runner

INTERVAL = 1.0
# The diagnosis is the commonest of this many.
OPINIONS = 5
# Seconds for which the engine's tokens are remembered, and its KV use.
TOKEN_MEMORY = 10.0
CACHE_MEMORY = 30
# A worker is short of CPU if it uses this share of a core, which is all that Python can. Or if
# timers of this length take twice as long, as they do when it must share its core.
BUSY = 0.85
TICK = 0.05


class Examiner:
    def __init__(
        self, fleet: Fleet, runner: Runner, monitor: Monitor, admission: Admission
    ) -> None:
        self._fleet = fleet
        self._runner = runner
        self._monitor = monitor
        self._admission = admission
        self._opinions = deque[Diagnosis](maxlen=OPINIONS)  # newest first
        self._read, self._written = Rate(TOKEN_MEMORY), Rate(TOKEN_MEMORY)
        self._cache = deque[float](maxlen=CACHE_MEMORY)
        self._load: Load | None = None

    @property
    def diagnosis(self) -> Diagnosis:
        if not self._runner.allow_pick_jobs:
            return diagnosis.STOPPING
        if self._monitor.is_hung:
            return diagnosis.HUNG
        if not self._monitor.ready:
            return diagnosis.engine_down(self._monitor.cause)
        votes = Counter(each.bottleneck for each in self._opinions)
        return max(self._opinions, key=lambda each: votes[each.bottleneck], default=diagnosis.NEW)

    async def run(self) -> None:
        while True:
            is_short_of_cpu = await _is_short_of_cpu(INTERVAL)
            if not self._monitor.ready:
                self._opinions.clear()
                continue
            with suppress(UnavailableError):
                self._opinions.appendleft(diagnosis.diagnose(await self._signs(is_short_of_cpu)))

    async def _signs(self, is_short_of_cpu: bool) -> Signs:
        backlog = await self._fleet.backlog(self._monitor.models)
        now, load, before = time.monotonic(), self._monitor.load, self._load
        self._load = load
        if load and before:
            cached = load.cached_tokens - before.cached_tokens
            self._read.add(max(0, load.prompt_tokens - before.prompt_tokens - cached), now)
            self._written.add(max(0, load.generation_tokens - before.generation_tokens), now)
            self._cache.append(1 if load.preemptions > before.preemptions else load.kv_usage or 0)
        return Signs(
            load=load,
            read=self._read.per_second(now),
            written=self._written.per_second(now),
            fullest_cache=max(self._cache, default=0),
            in_flight=self._admission.in_flight,
            hold=self._admission.hold(now),
            backlog=backlog,
            is_short_of_cpu=is_short_of_cpu,
            has_suspects=self._runner.has_suspects,
        )


async def _is_short_of_cpu(seconds: float) -> bool:
    """Takes that long to tell."""
    began, used_before, ticks = time.monotonic(), time.thread_time(), 0
    while (elapsed := time.monotonic() - began) < seconds:
        await asyncio.sleep(TICK)
        ticks += 1
    return time.thread_time() - used_before > BUSY * elapsed or elapsed > 2 * ticks * TICK
