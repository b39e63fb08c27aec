"""Polls an engine: whether it is up, which models it serves, and its metrics."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from shared.waiting import FreshRead, wait_at_most
from stoker.wire.fleet import ModelCard
from worker.engine.client import (
    NOT_LOADED,
    Engine,
    EngineDownError,
    EngineGoneError,
    EngineSilentError,
)
from worker.engine.metrics import EngineMetrics
from worker.engine.stats import EngineStats

log = logging.getLogger(__name__)

# Between health checks. Each also lists the models, since a LoRA adapter can be loaded, or the
# engine replaced, at any time.
HEALTH_CHECK_SECONDS = 3.0
HEALTH_CHECK_WHILE_DOWN_SECONDS = 0.5
# How often the observer is asked whether it wants a sample of the metrics.
TICK_SECONDS = 0.02
# Between the extra samples that `count_aborts` takes. Each sample costs vLLM some 15 ms of CPU.
MIN_ABORT_COUNT_GAP_SECONDS = 0.1


class Observer(Protocol):
    """Decides when the metrics are sampled, and keeps `stats` up to date from the samples."""

    stats: EngineStats

    def wants_sample(self, now: float) -> bool: ...

    def observe(self, metrics: EngineMetrics | None, now: float) -> None: ...


class Monitor:
    def __init__(self, engine: Engine, observer: Observer) -> None:
        self.cards: list[ModelCard] = []
        self.version: str | None = None
        self.stats = observer.stats
        self.metrics: EngineMetrics | None = None  # None while down, or if none are published
        self.aborts: float | None = None  # from the last sample, even if the engine is down now
        self.is_up = False
        self.down_reason = "it has not answered yet"
        self.is_silent = False  # The last poll timed out.
        self.gone_at: float | None = None  # since when the port is closed, or /health fails
        self.is_hung = False  # Set by the watchdog, since a hung engine passes health checks.
        self.failure: str | None = None  # Set by the circuit breaker: how every request fails.
        self._engine = engine
        self._observer = observer
        self._health = FreshRead(self._check_health)
        self._abort_count = FreshRead(self._sample_aborts, MIN_ABORT_COUNT_GAP_SECONDS)
        self._attached = asyncio.Event()
        self._last_logged = ""
        self._has_warned_of_no_metrics = False

    @property
    def ready(self) -> bool:
        """Whether the engine may be given jobs."""
        return self.is_up and not (self.is_hung or self.is_asleep or self.failure)

    @property
    def is_asleep(self) -> bool:
        return self.metrics is not None and self.metrics.is_asleep

    @property
    def base_model(self) -> str:
        """The model under the LoRA adapters. Probes use it, so a broken adapter fails no probe."""
        return next((card for card in self.cards if not card.parent), self.cards[0]).id

    @property
    def models(self) -> list[str]:
        return [card.id for card in self.cards]

    async def run(self, on_change: Callable[[], None]) -> None:
        """Poll until cancelled, and call `on_change` after every health check and sample."""
        while True:
            await self.is_still_up()
            on_change()
            next_check_at = time.monotonic() + HEALTH_CHECK_SECONDS
            while self.is_up and (now := time.monotonic()) < next_check_at:
                if self._observer.wants_sample(now):
                    with self._mark_down_on_error():
                        await self._sample()
                    on_change()
                await asyncio.sleep(TICK_SECONDS)
            if not self.is_up:
                await wait_at_most(HEALTH_CHECK_WHILE_DOWN_SECONDS, self._attached)
                self._attached.clear()

    def detach(self) -> None:
        """Count the engine as down from now on, because the worker is about to stop it."""
        self._engine.set_url(None)
        self._mark_down(EngineGoneError(NOT_LOADED))

    async def attach(self, url: str) -> bool:
        """Monitor an engine that the worker has just loaded. Returns whether the engine is up."""
        self._engine.set_url(url)
        self.is_hung, self.failure = False, None
        self._attached.set()
        return await self.is_still_up()

    async def is_still_up(self) -> bool:
        """Whether the engine passes a health check that begins after this call."""
        return await self._health.get()

    async def count_aborts(self) -> float | None:
        """The engine's count of aborted requests, from a sample that begins after this call.

        Returns None if the engine is down or publishes no metrics.
        """
        return await self._abort_count.get()

    @contextmanager
    def _mark_down_on_error(self) -> Iterator[None]:
        try:
            yield
        except EngineDownError as error:
            self._mark_down(error)

    def _mark_down(self, error: EngineDownError) -> None:
        self.is_up, self.metrics, self.down_reason = False, None, str(error)
        self.is_silent = isinstance(error, EngineSilentError)
        is_gone = isinstance(error, EngineGoneError)
        self.gone_at = (self.gone_at or time.monotonic()) if is_gone else None
        self.stats.reset()
        if self._engine.address:
            self._log_if_new(f"Waiting for the engine at {self._engine.address}: {error}.")

    async def _check_health(self) -> bool:
        with self._mark_down_on_error():
            if not (cards := await self._engine.models()):
                raise EngineDownError("it lists no model")
            if not self.is_up:
                self.version = await self._engine.version()
                await self._sample()
            self.is_up, self.is_silent, self.gone_at, self.cards = True, False, None, cards
            address = self._engine.address
            if self.is_asleep:
                self._log_if_new(f"Waiting for the engine at {address}: it is asleep.")
            else:
                self._log_if_new(f"Sending jobs for {', '.join(self.models)} to {address}.")
        return self.is_up

    async def _sample_aborts(self) -> float | None:
        with self._mark_down_on_error():
            await self._sample()
        return self.aborts if self.metrics else None

    async def _sample(self) -> None:
        self.metrics = await self._engine.metrics()
        self.aborts = self.metrics.aborts if self.metrics else None
        self._observer.observe(self.metrics, time.monotonic())
        if self.metrics is None and not self._has_warned_of_no_metrics:
            self._has_warned_of_no_metrics = True
            log.warning(
                "The engine publishes no load metrics, so the worker uses a fixed limit. If this "
                "continues, start vLLM without --disable-log-stats, or set --max-running."
            )

    def _log_if_new(self, message: str) -> None:
        if message != self._last_logged:
            self._last_logged = message
            log.info("%s", message)
