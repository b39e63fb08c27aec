"""The processes of a chaos run, and the code that injects each fault and recovers from it."""

import asyncio
import signal
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, Self

from bench.chaos.plan import APIS, GPUS, OTHER_FAULTS, Fault, FaultKind
from bench.client import retry_server_errors, session
from bench.relay import Relay
from bench.simulator import faults
from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL
from bench.stack import Stack
from cli.children import Child

SHAPE = Shape(slots=64, step_seconds=0.02)
# Less than a whole run's results and events, which must therefore move out of Redis meanwhile.
MAX_MEMORY = "32mb"
# What an engine answers to every request, while its /health and /v1/models still work.
_WRONG_ANSWERS = {
    FaultKind.ANSWER_500: faults.Fault(kind="status", status=500),
    FaultKind.ANSWER_401: faults.Fault(kind="status", status=401),
    FaultKind.ANSWER_404: faults.Fault(kind="status", status=404),
    FaultKind.ANSWER_429: faults.Fault(kind="status", status=429),
    FaultKind.ANSWER_GARBAGE: faults.Fault(kind="garbage", body='{"choices": [{"text": 7}]}'),
}


async def set_broken(engine_url: str, broken: faults.Fault | None) -> None:
    body = faults.Faults(broken=broken).model_dump_json(exclude_unset=True)
    async with session() as http, http.put(f"{engine_url}/faults", data=body):
        pass


@dataclass
class Fleet:
    models: ClassVar[tuple[str, ...]] = (MODEL,)
    fault_kinds: ClassVar[tuple[FaultKind, ...]] = OTHER_FAULTS
    seconds_after_faults: ClassVar[float] = 1  # for which new work keeps coming

    redis: Child
    promoted_at: list[float] = field(default_factory=list)  # when a replica became a master
    urls: list[str] = field(default_factory=list)
    apis: list[Child] = field(default_factory=list)
    workers: list[Child] = field(default_factory=list)
    engines: list[Child] = field(default_factory=list)
    engine_urls: list[str] = field(default_factory=list)
    relays: list[Relay] = field(default_factory=list)  # to Redis: the workers', then the APIs'
    # Keeps two faults from acting on the same process at once.
    _locks: defaultdict[Child, asyncio.Lock] = field(
        default_factory=lambda: defaultdict(asyncio.Lock)
    )

    @classmethod
    async def start(cls, stack: Stack) -> Self:
        # Stoker promises to lose no job only if Redis keeps every write that it has acknowledged.
        fleet = cls(await stack.redis("--appendfsync", "always", "--maxmemory", MAX_MEMORY))
        for gpu in range(GPUS):
            relay, redis = await stack.relay()
            fleet.relays.append(relay)
            fleet.workers.append(await fleet._start_worker(stack, gpu, redis))
        for _ in range(APIS):
            relay, redis = await stack.relay()
            fleet.relays.append(relay)
            await fleet._start_api(stack, redis)
        return fleet

    async def inject(self, fault: Fault) -> None:
        target, seconds = fault.target, fault.seconds
        match fault.kind:
            case FaultKind.KILL_WORKER:
                await self._signal(self.workers[target], signal.SIGKILL, seconds)
            case FaultKind.FREEZE_WORKER:
                await self._signal(self.workers[target], signal.SIGSTOP, seconds)
            case FaultKind.STOP_WORKER:
                await self._signal(self.workers[target], signal.SIGTERM, seconds)
            case FaultKind.KILL_ENGINE:
                await self._signal_engine(target, signal.SIGKILL, seconds)
            case FaultKind.FREEZE_ENGINE:
                await self._signal_engine(target, signal.SIGSTOP, seconds)
            case kind if kind in _WRONG_ANSWERS:
                await self._answer_wrongly(target, _WRONG_ANSWERS[kind], seconds)
            case FaultKind.KILL_API:
                await self._signal(self.apis[target], signal.SIGKILL, seconds)
            case FaultKind.FREEZE_API:
                await self._signal(self.apis[target], signal.SIGSTOP, seconds)
            case FaultKind.STOP_API:
                await self._signal(self.apis[target], signal.SIGTERM, seconds)
            case FaultKind.KILL_REDIS:
                await self._signal(self.redis, signal.SIGKILL, seconds)
            case FaultKind.ISOLATE_WORKER:
                self.relays[target].partition()
                await asyncio.sleep(seconds)
                self.relays[target].heal()
            case FaultKind.CUT:
                for relay in self.relays:
                    relay.cut()
            case FaultKind.HALF_OPEN:
                for relay in self.relays:
                    relay.leave_half_open()

    def counts(self) -> dict[str, int]:
        """Count the events that only this kind of fleet has, by their names in the report."""
        return {}

    def check(self) -> None:
        for child in (self.redis, *self.apis, *self.workers, *self.engines):
            child.check()

    async def _start_api(self, stack: Stack, redis: str) -> None:
        api, url = await stack.api(redis=redis, model=self.models, keep_events=3_600, grace=1)
        self.apis.append(api)
        self.urls.append(url)

    async def _start_worker(self, stack: Stack, gpu: int, redis: str) -> Child:
        engine, url = await stack.simulator_process(SHAPE)
        self.engines.append(engine)
        self.engine_urls.append(url)
        return await stack.worker(url, redis=redis, grace=1)

    async def _signal_engine(self, gpu: int, number: signal.Signals, seconds: float) -> None:
        await self._signal(self.engines[gpu], number, seconds)

    async def _answer_wrongly(self, gpu: int, wrong: faults.Fault, seconds: float) -> None:
        set_on_this_engine = partial(set_broken, self.engine_urls[gpu])
        async with self._locks[self.engines[gpu]]:
            await retry_server_errors(partial(set_on_this_engine, wrong))  # It may be restarting.
            await asyncio.sleep(seconds)
            await retry_server_errors(partial(set_on_this_engine, None))

    async def _signal(self, child: Child, number: signal.Signals, seconds: float) -> None:
        """Signal a process, and restart or resume it after `seconds`. It must have been alive."""
        async with self._locks[child]:
            child.check()
            child.process.send_signal(number)
            if number is not signal.SIGSTOP:
                await child.exited()
            try:
                await asyncio.sleep(seconds)
            finally:
                child.process.send_signal(signal.SIGCONT)
            if number is not signal.SIGSTOP:
                child.restart()
