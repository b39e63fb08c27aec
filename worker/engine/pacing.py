"""Reads many streams a few tokens at a time, to save CPU.

A read, and the delta that it becomes, cost the worker, Redis, the API and the subscriber about the
same however many tokens they hold. So each stream pauses between two reads, for a time that grows
with the number of streams. An answer's first token and its end are never delayed.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable

import aiohttp

PAUSE_SECONDS_PER_STREAM = 0.000_5
# At this limit, a subscriber's text still grows ten times a second.
MAX_PAUSE_SECONDS = 0.1
# No engine makes two tokens in a shorter pause.
MIN_PAUSE_SECONDS = 0.005


class ReadPacer:
    """Paces all of a worker's streams. Their pauses end together, to share one call to Redis."""

    def __init__(self) -> None:
        self._stream_count = 0
        self._paused: list[asyncio.Future[None]] = []

    async def reads(
        self, body: aiohttp.StreamReader, has_begun: Callable[[], bool]
    ) -> AsyncGenerator[bytes]:
        """Yield the body's bytes. There is no pause until `has_begun`."""
        pause: asyncio.Future[None] | None = None
        body.on_eof(lambda: _end(pause))
        self._stream_count += 1
        try:
            while read := await body.readany():
                yield read
                seconds = min(self._stream_count * PAUSE_SECONDS_PER_STREAM, MAX_PAUSE_SECONDS)
                if seconds >= MIN_PAUSE_SECONDS and has_begun() and not body.is_eof():
                    await (pause := self._start_pause(seconds))
        finally:
            self._stream_count -= 1

    def _start_pause(self, seconds: float) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        if not self._paused:
            loop.call_later(seconds, self._end_pauses)
        self._paused.append(pause := loop.create_future())
        return pause

    def _end_pauses(self) -> None:
        for pause in self._paused:
            _end(pause)
        self._paused.clear()


def _end(pause: asyncio.Future[None] | None) -> None:
    if pause and not pause.done():
        pause.set_result(None)
