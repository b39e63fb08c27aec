"""Keeps a worker's loops going when Redis rejects a command, and logs that without a flood."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable

from shared.errors import StoreError

log = logging.getLogger(__name__)

# Seconds between two log lines about one activity, and before a loop that has failed starts again.
LOG_INTERVAL = 60.0
RESTART_DELAY = 1.0


class StoreErrorLog:
    """The errors of one activity, which may be tried many times a second."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._logged_at = -math.inf
        self._unlogged = 0

    def note(self, error: StoreError) -> None:
        now = time.monotonic()
        if now - self._logged_at < LOG_INTERVAL:
            self._unlogged += 1
            return
        more = f" ({self._unlogged} more since the last such line)" if self._unlogged else ""
        log.error("%s failed%s. %s", self._activity, more, error)
        self._logged_at, self._unlogged = now, 0


async def restart_on_store_error(activity: str, loop: Callable[[], Awaitable[None]]) -> None:
    """Run a loop, and start it again each time that a `StoreError` ends it."""
    errors = StoreErrorLog(activity)
    while True:
        try:
            return await loop()
        except StoreError as error:
            errors.note(error)
        await asyncio.sleep(RESTART_DELAY)
