"""Makes new work wait, and not fail, while Redis is full of ended jobs that are being archived."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from shared.errors import MemoryShareError, OutOfMemoryError
from shared.models.owner import ANONYMOUS
from shared.store.connection import Connection

T = TypeVar("T")

# Archiving frees memory well within this time, unless storage is failing.
MAX_WAIT_SECONDS = 5.0
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.05, 0.8


async def retry_while_archiving(
    connection: Connection, add: Callable[[], Awaitable[T]], owner: str = ANONYMOUS
) -> T:
    """Call `add`. If Redis is too full, call it again for as long as archiving may free memory.

    `owner` is given for work that counts towards its owner's share of Redis.
    """
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    has_memory, pause = True, MIN_PAUSE_SECONDS / 2
    while time.monotonic() < deadline:
        # Each try sends the whole request again, so Redis is asked first whether it has memory.
        if has_memory:
            with suppress(OutOfMemoryError, MemoryShareError):  # The last try raises these.
                return await add()
            pause = min(2 * pause, MAX_PAUSE_SECONDS)
        has_memory, is_archiving = await connection.scripts.check_memory(owner=owner)
        if not is_archiving:
            break
        await asyncio.sleep(pause)
    return await add()
