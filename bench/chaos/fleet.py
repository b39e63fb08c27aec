"""The real processes of a run, and the doing and undoing of each fault."""

import asyncio
import signal
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from bench.chaos.plan import APIS, GPUS, Fault, Kind
from bench.client import insist, session
from bench.relay import Relay
from bench.simulator import faults
from bench.simulator.scheduler import Shape
from bench.simulator.server import MODEL
from bench.stack import Stack
from cli.children import Child

SHAPE = Shape(slots=64, step_seconds=0.02)
# Less than the results and events of a whole run, which must therefore leave Redis as it goes.
MAX_MEMORY = "32mb"
# What an engine answers to every request, while its /health and /v1/models stay in order.
_WRONG_ANSWERS = {
    Kind.ANSWER_500: faults.Fault(kind="status", status=500),
    Kind.ANSWER_401: faults.Fault(kind="status", status=401),
    Kind.ANSWER_404: faults.Fault(kind="status", status=404),
    Kind.ANSWER_429: faults.Fault(kind="status", status=429),
    Kind.ANSWER_GARBAGE: faults.Fault(kind="garbage", body='{"choices": [{"text": 7}]}'),
}


@dataclass
class Fleet:
    redis: Child
    urls: list[str] = field(default_factory=list)
    apis: list[Child] = field(default_factory=list)
    workers: list[Child] = field(default_factory=list)
    engines: list[Child] = field(default_factory=list)
    engine_urls: list[str] = field(default_factory=list)
    relays: list[Relay] = field(default_factory=list)  # those of the workers, then of the APIs
    _turns: defaultdict[Child, asyncio.Lock] = field(
        default_factory=lambda: defaultdict(asyncio.Lock)
    )

    @classmethod
    async def start(cls, stack: Stack) -> Self:
        # The promise holds while Redis keeps what it has acknowledged.
        fleet = cls(await stack.redis("--appendfsync", "always", "--maxmemory", MAX_MEMORY))
        for _ in range(GPUS):
            (engine, url), (relay, redis) = (
                await stack.simulator_process(SHAPE),
                await stack.relay(),
            )
            fleet.engines.append(engine)
            fleet.engine_urls.append(url)
            fleet.relays.append(relay)
            fleet.workers.append(await stack.worker(url, redis=redis, grace=1))
        for _ in range(APIS):
            relay, redis = await stack.relay()
            api, url = await stack.api(redis=redis, model=(MODEL,), keep_events=3_600, grace=1)
            fleet.relays.append(relay)
            fleet.apis.append(api)
            fleet.urls.append(url)
        return fleet

    async def suffer(self, fault: Fault) -> None:
        victim, seconds = fault.victim, fault.seconds
        match fault.kind:
            case Kind.KILL_WORKER:
                await self._signal(self.workers[victim], signal.SIGKILL, seconds)
            case Kind.FREEZE_WORKER:
                await self._signal(self.workers[victim], signal.SIGSTOP, seconds)
            case Kind.STOP_WORKER:
                await self._signal(self.workers[victim], signal.SIGTERM, seconds)
            case Kind.KILL_ENGINE:
                await self._signal(self.engines[victim], signal.SIGKILL, seconds)
            case Kind.FREEZE_ENGINE:
                await self._signal(self.engines[victim], signal.SIGSTOP, seconds)
            case kind if kind in _WRONG_ANSWERS:
                await self._answer_wrongly(victim, _WRONG_ANSWERS[kind], seconds)
            case Kind.KILL_API:
                await self._signal(self.apis[victim], signal.SIGKILL, seconds)
            case Kind.FREEZE_API:
                await self._signal(self.apis[victim], signal.SIGSTOP, seconds)
            case Kind.STOP_API:
                await self._signal(self.apis[victim], signal.SIGTERM, seconds)
            case Kind.KILL_REDIS:
                await self._signal(self.redis, signal.SIGKILL, seconds)
            case Kind.ISOLATE_WORKER:
                self.relays[victim].go_dark()
                await asyncio.sleep(seconds)
                self.relays[victim].come_back()
            case Kind.CUT:
                for relay in self.relays:
                    relay.cut()
            case Kind.HALF_OPEN:
                for relay in self.relays:
                    relay.leave_half_open()

    def check(self) -> None:
        for child in (self.redis, *self.apis, *self.workers, *self.engines):
            child.check()

    async def _answer_wrongly(self, victim: int, wrong: faults.Fault, seconds: float) -> None:
        async def set_broken(broken: faults.Fault | None) -> None:
            body = faults.Faults(broken=broken).model_dump_json()
            async with session() as http, http.put(f"{self.engine_urls[victim]}/faults", data=body):
                pass

        async with self._turns[self.engines[victim]]:
            await insist(partial(set_broken, wrong))  # It may still be starting after a kill.
            await asyncio.sleep(seconds)
            await insist(partial(set_broken, None))

    async def _signal(self, child: Child, number: signal.Signals, seconds: float) -> None:
        """After `seconds` it is back. None may have died of anything else."""
        async with self._turns[child]:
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
