"""A worker's engines, one for each model. At most one is awake, and the rest sleep or are stopped.

A swap is a sleep and a wake where that works, and otherwise a stop and a start.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from cli.engines.gpus import Gpu
from cli.engines.launch import Launch, Vllm
from cli.engines.log_file import EngineLog
from cli.engines.models import ModelSpec
from cli.engines.process import EngineProcess, SleepError, StartError
from cli.engines.sleep_budget import SleepBudget
from cli.machine_memory import resident_bytes

log = logging.getLogger(__name__)

# Estimates, until a swap has been measured. A first start also downloads and compiles the model.
WAKE_SECONDS = 3.0
MAX_FIRST_START_SECONDS = 60.0
TRIM_LOGS_SECONDS = 5.0
# A start may be silent for much longer than a step, so it gets this many times --hang-timeout.
START_STALL_FACTOR = 10
# After this many failed wakes in a row, a model is restarted at every swap.
MAX_FAILED_WAKES = 2


@dataclass(slots=True)
class _Model:
    spec: ModelSpec
    launch: Launch
    log_file: EngineLog
    may_sleep: bool
    needs_whole_gpu: bool = False  # It has failed to start beside sleeping engines.
    process: EngineProcess | None = None
    ram_bytes_asleep: int = 0  # An engine keeps this RAM after it has woken up.
    start_seconds: float | None = None
    wake_seconds: float = WAKE_SECONDS
    failed_wakes: int = 0
    unloaded_at: float = 0.0


class EnginePool:
    """Implements `OwnEngines`, which describes the methods."""

    def __init__(
        self,
        vllm: Vllm,
        specs: Sequence[ModelSpec],
        gpus: Sequence[Gpu],
        gpu_locks: Sequence[int],
        budget: SleepBudget,
        logs: Path,
        key: str | None,
        hang_timeout: float,
    ) -> None:
        self.is_starting = False
        self.served_names = {spec.name: spec.served_names for spec in specs}
        self.gpus = [gpu.id for gpu in gpus]
        self._gpu_bytes = sum(gpu.memory_bytes or 0 for gpu in gpus)
        self._gpu_locks = gpu_locks
        self._budget = budget
        self._key = key
        self._stall_seconds = START_STALL_FACTOR * hang_timeout
        may_sleep = budget.max_asleep > 0
        self._models = {
            spec.name: _Model(spec, vllm.launch(spec, gpus), EngineLog(logs, spec.name), may_sleep)
            for spec in specs
        }
        self._awake: _Model | None = None
        self._unload_seconds = 0.0  # of the last unload

    async def aclose(self) -> None:
        await asyncio.gather(*map(self._stop, self._models.values()))
        for model in self._models.values():
            model.log_file.close()

    async def keep_logs_trimmed(self) -> NoReturn:
        while True:
            await asyncio.sleep(TRIM_LOGS_SECONDS)
            for model in self._models.values():
                model.log_file.trim()

    def seconds_to_load(self, name: str) -> float:
        model = self._models[name]
        if model.process and model.may_sleep:
            return self._unload_seconds + model.wake_seconds
        measured = [each.start_seconds for each in self._models.values() if each.start_seconds]
        return self._unload_seconds + (model.start_seconds or max(measured, default=0))

    def exit_message(self) -> str | None:
        if not (process := self._awake and self._awake.process) or process.child.running:
            return None
        return f"vLLM has stopped, and is restarted. {process.why_exited()}"

    async def load(self, name: str) -> str:
        assert not self._awake, "Two engines must never be awake on one GPU."
        model = self._awake = self._models[name]
        is_asleep = model.process and model.process.child.running
        try:
            if not (is_asleep and await self._wake(model)):
                self.is_starting = True
                await self._start_with_fallback(model)
        except BaseException:
            await self.kill()
            raise
        finally:
            self.is_starting = False
        assert model.process
        return model.process.url

    async def unload(self, next_model: str) -> None:
        assert self._awake
        model, began_at = self._awake, time.monotonic()
        has_room = await self._make_room_to_sleep(model, self._models[next_model])
        if not (has_room and await self._sleep(model)):
            await self._stop(model)
        model.unloaded_at = time.monotonic()
        self._awake, self._unload_seconds = None, model.unloaded_at - began_at

    async def kill(self) -> None:
        try:
            if self._awake:
                await self._stop(self._awake, patience=0)
        finally:  # Even a cancelled stop has killed the engine.
            self._awake = None

    async def _make_room_to_sleep(self, model: _Model, next_model: _Model) -> bool:
        """Stop the least recently used sleepers until `model` fits. Returns whether it fits."""

        def fits_beside(sleepers: Sequence[_Model]) -> bool:
            running = [model, *sleepers, *([next_model] if next_model.process else [])]
            ram_bytes = sum(each.ram_bytes_asleep for each in running)
            return len(sleepers) < self._budget.max_asleep and ram_bytes <= self._budget.ram_bytes

        if not model.may_sleep or next_model.needs_whole_gpu or not fits_beside([]):
            return False
        others = (m for m in self._models.values() if m is not model and m is not next_model)
        sleepers = sorted((m for m in others if m.process), key=lambda m: m.unloaded_at)
        while not fits_beside(sleepers):
            await self._stop(sleepers.pop(0))
        return True

    async def _sleep(self, model: _Model) -> bool:
        assert model.process
        try:
            await model.process.sleep()
        except SleepError as error:
            log.warning("%s cannot sleep (%s), so swaps restart it.", model.spec.name, error)
            model.may_sleep = False
        return model.may_sleep

    async def _wake(self, model: _Model) -> bool:
        assert model.process
        began_at = time.monotonic()
        try:
            await model.process.wake()
        except SleepError as error:
            model.failed_wakes += 1
            model.may_sleep = model.failed_wakes < MAX_FAILED_WAKES
            effect = "it is restarted" if model.may_sleep else "swaps restart it"
            log.warning("%s did not wake up (%s), so %s.", model.spec.name, error, effect)
            return False
        model.wake_seconds, model.failed_wakes = time.monotonic() - began_at, 0
        return True

    async def _start_with_fallback(self, model: _Model) -> None:
        """Start the engine. If sleep mode may be why it fails, try again with the whole GPU."""
        try:
            return await self._start(model)
        except StartError as error:
            had_whole_gpu = model.needs_whole_gpu or not self._budget.max_asleep
            if had_whole_gpu or not error.may_need_whole_gpu:
                raise
        log.info("%s did not load. Trying it without sleep mode.", model.spec.name)
        could_sleep, model.may_sleep, model.needs_whole_gpu = model.may_sleep, False, True
        try:
            await self._start(model)
        except StartError:  # So sleep mode was not the cause.
            model.may_sleep, model.needs_whole_gpu = could_sleep, False
            raise

    async def _start(self, model: _Model) -> None:
        await self._stop(model, patience=0)
        if model.needs_whole_gpu:
            await asyncio.gather(*map(self._stop, self._models.values()))
        launch = model.launch
        if self._budget.max_asleep and not model.needs_whole_gpu:
            launch = self._budget.with_sleep_mode(launch, model.spec)
        began_at = time.monotonic()
        model.process = EngineProcess(launch, model.log_file, self._key, self._gpu_locks)
        await model.process.until_serving(self._stall_seconds)
        weight_bytes = (model.process.weight_bytes_per_gpu or 0) * model.spec.gpu_count
        own_bytes = resident_bytes(model.process.child.process.pid)
        model.ram_bytes_asleep = own_bytes + (weight_bytes or self._gpu_bytes)
        seconds = time.monotonic() - began_at
        model.start_seconds = (
            seconds if model.start_seconds else min(seconds, MAX_FIRST_START_SECONDS)
        )

    async def _stop(self, model: _Model, patience: float | None = None) -> None:
        if model.process:
            await model.process.child.stop(patience)
            await model.process.child.until_group_exited()
        model.process = None
