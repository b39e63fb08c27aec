"""Watches an engine: whether it is up, what it serves, and how loaded it is."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Protocol

from shared.fleet import ModelCard
from worker.engine.client import Engine, EngineDownError
from worker.engine.load import Load

log = logging.getLogger(__name__)

# Seconds between looks at the models: an adapter can be loaded, or the engine swapped, any time.
MODELS_INTERVAL = 3.0
DOWN_INTERVAL = 0.5
TICK = 0.02


class Observer(Protocol):
    def wants_sample(self, now: float) -> bool: ...

    def observe(self, load: Load | None, now: float) -> None: ...


class Monitor:
    def __init__(self, engine: Engine, observer: Observer) -> None:
        self.ready = False
        self.cards: list[ModelCard] = []
        self.load: Load | None = None
        self._engine = engine
        self._observer = observer
        self._last_news = ""
        self._warned_of_no_load = False

    @property
    def models(self) -> list[str]:
        return [card.id for card in self.cards]

    async def run(self, on_change: Callable[[], None]) -> None:
        """Watch until cancelled, and call `on_change` after every look."""
        while True:
            try:
                await self._look_at_models()
                until = time.monotonic() + MODELS_INTERVAL
                on_change()
                while (now := time.monotonic()) < until:
                    if self._observer.wants_sample(now):
                        await self._sample()
                        on_change()
                    await asyncio.sleep(TICK)
            except EngineDownError as error:
                self.ready, self.load = False, None
                self._tell(f"Waiting for the engine at {self._engine.address}: {error}.")
                on_change()
                await asyncio.sleep(DOWN_INTERVAL)

    async def _look_at_models(self) -> None:
        cards = await self._engine.models()
        if not cards:
            raise EngineDownError("it lists no model")
        if not self.ready:
            await self._sample()
        self.ready, self.cards = True, cards
        self._tell(f"Feeding {', '.join(self.models)} at {self._engine.address}.")

    async def _sample(self) -> None:
        self.load = await self._engine.load()
        self._observer.observe(self.load, time.monotonic())
        if self.load is None and not self._warned_of_no_load:
            self._warned_of_no_load = True
            log.warning(
                "The engine publishes no load metrics, so the worker holds a fixed limit. "
                "Start vLLM without --disable-log-stats, or set --max-running."
            )

    def _tell(self, news: str) -> None:
        if news != self._last_news:
            self._last_news = news
            log.info("%s", news)
