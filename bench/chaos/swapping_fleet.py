"""A chaos run's fleet whose workers start their own engines, and swap between three models."""

import asyncio
import os
import signal
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import aiohttp

from bench.chaos.fleet import SHAPE, Fleet, set_broken
from bench.polling import until
from bench.simulator import faults
from bench.simulator.machine import EngineEvent, EventKind, SimulatedMachine, SimulatedModel
from bench.stack import Stack
from cli.children import Child

# The last model cannot sleep, so a run has swaps of both kinds.
MODELS = {
    "first": SimulatedModel(weight_gibibytes=0.1, wake_seconds=0.3),
    "second": SimulatedModel(weight_gibibytes=0.1, wake_seconds=0.3),
    "third": SimulatedModel(weight_gibibytes=0.1, fault="no_sleep"),
}


@dataclass
class SwappingFleet(Fleet):
    models: ClassVar[tuple[str, ...]] = tuple(MODELS)

    # A machine for each GPU, so that each worker has all of its RAM for sleeping engines.
    machines: list[SimulatedMachine] = field(default_factory=list)

    def counts(self) -> dict[str, int]:
        return {"engines started": self._count("start"), "engines woken": self._count("wake")}

    def check(self) -> None:
        super().check()
        if conflicts := self._count("conflict"):
            raise RuntimeError(f"Two engines were awake on one GPU, {conflicts} times.")

    def _count(self, kind: EventKind) -> int:
        return sum(len(machine.events(kind)) for machine in self.machines)

    async def _start_worker(self, stack: Stack, gpu: int, redis: str) -> Child:
        machine = SimulatedMachine(
            folder=stack.folder / f"machine-{gpu}", models=MODELS, shape=SHAPE
        )
        self.machines.append(machine.install())
        models = [*self.models[gpu:], *self.models[:gpu]]
        return await stack.worker_with_models(machine, models, redis=redis, grace=1)

    async def _signal_engine(self, gpu: int, number: signal.Signals, seconds: float) -> None:
        """The worker itself restarts an engine that is killed."""
        engine = await self._latest_engine(gpu)
        self._send(engine, number)
        try:
            await asyncio.sleep(seconds)
        finally:
            self._send(engine, signal.SIGCONT)

    async def _answer_wrongly(self, gpu: int, wrong: faults.Fault, seconds: float) -> None:
        engine = await self._latest_engine(gpu)
        with suppress(aiohttp.ClientError):  # The engine may be loading, or a swap may stop it.
            await set_broken(engine.url, wrong)
            await asyncio.sleep(seconds)
            await set_broken(engine.url, None)

    async def _latest_engine(self, gpu: int) -> EngineEvent:
        events: list[EngineEvent] = await until(lambda: self.machines[gpu].events("start", "wake"))
        return events[-1]

    def _send(self, engine: EngineEvent, number: signal.Signals) -> None:
        """Signal the engine, unless it has exited. Its process id may have been used again."""
        with suppress(FileNotFoundError, ProcessLookupError):
            command = Path(f"/proc/{engine.pid}/cmdline").read_text()
            if command.endswith("\0".join(engine.arguments) + "\0"):
                os.kill(engine.pid, number)
